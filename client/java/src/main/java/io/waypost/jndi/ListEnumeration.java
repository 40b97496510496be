package io.waypost.jndi;

import java.util.Iterator;
import java.util.List;
import javax.naming.NamingEnumeration;

/** JNDI's view of a list. */
final class ListEnumeration<T> implements NamingEnumeration<T> {
    private final Iterator<? extends T> items;

    ListEnumeration(List<? extends T> items) {
        this.items = items.iterator();
    }

    @Override
    public boolean hasMore() {
        return items.hasNext();
    }

    @Override
    public T next() {
        return items.next();
    }

    @Override
    public boolean hasMoreElements() {
        return hasMore();
    }

    @Override
    public T nextElement() {
        return next();
    }

    @Override
    public void close() {
    }
}
