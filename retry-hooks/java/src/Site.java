package retryscope;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** A distinct stack, which is spelt out once and then named by its id. */
final class Site {
    /** Each holds at most 4 kB. */
    private static final int MOST = 1024;
    private static final long REPEAT_NANOS = 10_000_000_000L;
    private static final Map<Long, Site> BY_HASH = new ConcurrentHashMap<>();

    final String id = Notes.newId();
    private final String note;
    private volatile long definedAt = System.nanoTime() - REPEAT_NANOS;

    private Site(Stack stack) {
        note = "s" + id + Frame.json(stack.frames(), Notes.ROOM - 1 - id.length());
    }

    static Site of(Stack stack) {
        Site site = BY_HASH.get(stack.hash);
        if (site != null) return site;
        if (BY_HASH.size() >= MOST) BY_HASH.clear();
        var made = new Site(stack);
        site = BY_HASH.putIfAbsent(stack.hash, made);
        return site == null ? made : site;
    }

    /** Two threads may both send it, but neither goes on before it has been sent. */
    void define() {
        long now = System.nanoTime();
        if (now - definedAt < REPEAT_NANOS) return;
        Notes.send(note);
        definedAt = now;
    }
}
