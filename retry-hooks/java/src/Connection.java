package retryscope;

import java.util.Map;
import java.util.WeakHashMap;

/**
 * Follows the turns on one socket. A note must be the last thing done before the system call: a virtual thread that
 * waits for a lock may go on with another carrier.
 */
final class Connection {
    private static final Map<Object, Connection> BY_DESCRIPTOR = new WeakHashMap<>();

    /** A socket that was never seen to connect is an accepted one. */
    private volatile boolean client;
    /** On a client's socket, whether the next write starts a turn. */
    private volatile boolean betweenTurns;
    /** On an accepted socket, the request that is being read. */
    private volatile String call;
    /** Whether HttpClient uses it, so that the writing thread's stack says nothing about the request. */
    private volatile boolean lent;
    private Attempt request;
    private boolean multiplexed;
    private int unwritten;

    static synchronized Connection of(Object descriptor) {
        Connection connection = BY_DESCRIPTOR.get(descriptor);
        if (connection == null) BY_DESCRIPTOR.put(descriptor, connection = new Connection());
        return connection;
    }

    /** For the turns inside a TLS session. */
    static Connection ofClient() {
        var connection = new Connection();
        connection.client = true;
        connection.betweenTurns = true;
        return connection;
    }

    void connecting() {
        client = true;
        betweenTurns = true;
        announce();
    }

    void writing() {
        call = null;
        if (!client || !betweenTurns) return;
        betweenTurns = false;
        announce();
    }

    void read(long bytes) {
        // A read that timed out ends a turn too, since the program may then ask again.
        betweenTurns = true;
        if (client || bytes <= 0) return;
        String reading = call;
        if (reading == null) call = reading = Notes.newId();
        Task.current().read(reading);
    }

    /** The next writes are for this request of HttpClient's, which is null if unknown. */
    synchronized void lend(Attempt attempt, boolean http2) {
        // Streams that wait together may go out in one write, in any order.
        request = http2 && unwritten++ > 0 ? null : attempt;
        multiplexed = http2;
        lent = true;
        betweenTurns = true;
    }

    void takeBack() {
        lent = false;
    }

    private void announce() {
        Attempt attempt = lent ? takeRequest() : Attempt.onThisThread();
        if (attempt != null) attempt.announce();
    }

    /** HTTP/1 keeps its request through the turns of a TLS handshake. HTTP/2's later writes may be anyone's. */
    private synchronized Attempt takeRequest() {
        Attempt attempt = request;
        if (multiplexed) request = null;
        unwritten = 0;
        return attempt;
    }
}
