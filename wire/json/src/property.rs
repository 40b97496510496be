//! A property as it is typed on a command line or in a URL.

use serde_json::Value as Json;
use waypost_wire::Value;

use crate::{InvalidMessage, value};

const TYPES: [&str; 8] = [
    "string", "boolean", "byte", "short", "int", "long", "float", "double",
];

/// Reads `key=value` or `key:TYPE=value`. Without a type, a value that reads back exactly as a
/// number or boolean is one, so that `n=5` matches `n > 3` while `zip=01234` stays text.
pub fn parse_property(text: &str) -> Result<(String, Value), InvalidMessage> {
    let (key, written) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or_else(|| {
            InvalidMessage(format!(
                "`{text}` is not a property; write key=value, or key:string=value"
            ))
        })?;
    let literal = serde_json::from_str::<Json>(written).ok();
    let literal = literal.filter(|json| json.is_number() || json.is_boolean());
    match key
        .rsplit_once(':')
        .filter(|(_, kind)| TYPES.contains(kind))
    {
        Some((key, "string")) => Ok((key.to_owned(), written.into())),
        Some((key, kind)) => match value::typed(kind, literal.unwrap_or(written.into())) {
            Ok(value) => Ok((key.to_owned(), value)),
            Err(_) => Err(InvalidMessage(format!(
                "`{written}` is not a {kind}; change the value or the type"
            ))),
        },
        None => {
            let exact = literal
                .filter(|json| serde_json::to_string(json).is_ok_and(|back| back == written));
            Ok((
                key.to_owned(),
                value::from_json(exact.unwrap_or(written.into()))?,
            ))
        }
    }
}
