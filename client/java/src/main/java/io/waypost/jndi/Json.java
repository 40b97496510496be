package io.waypost.jndi;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonArray;
import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import java.util.List;
import java.util.stream.Collectors;

/** Reads JSON from the network, where anything may arrive. */
final class Json {
    private Json() {
    }

    /** An empty object if the bytes are not one. */
    static JsonObject object(byte[] bytes) {
        try {
            return JsonParser.object().from(new String(bytes, UTF_8));
        } catch (JsonParserException | StackOverflowError unreadable) {
            return new JsonObject();
        }
    }

    /** Those items of the array under the key that have the type. */
    static <T> List<T> items(JsonObject object, String key, Class<T> type) {
        return object.getArray(key, new JsonArray()).stream().filter(type::isInstance).map(type::cast)
                .collect(Collectors.toList());
    }
}
