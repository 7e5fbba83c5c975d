package retryscope;

import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.WeakHashMap;
import javax.net.ssl.SSLEngineResult;

/** Shows the probes a client's plaintext, which no uprobe can find in the JVM. The README of retry-hooks says how. */
final class TlsSession {
    private static final byte[] MARK = "\0rscope1".getBytes(StandardCharsets.US_ASCII);
    private static final byte APPLICATION_DATA = 23;
    /** Enough of a ClientHello to hold some of its random bytes. */
    private static final int HELLO_BYTES = 16;
    /** By the HandshakeHash, which is all that both directions of a connection share from its start. */
    private static final Map<Object, TlsSession> BY_HASH = new WeakHashMap<>();
    /** What the thread's call of wrap was given, as it was then. */
    private static final ThreadLocal<ByteBuffer[]> WRAPPING = new ThreadLocal<>();
    private static FileOutputStream sink;

    final Connection turns = Connection.ofClient();
    private final byte[] id = Notes.newId().getBytes(StandardCharsets.US_ASCII);
    private volatile boolean greeted;

    /** A handshake starts. {@code context} is the JDK's TransportContext. */
    static void starting(Object context) {
        if (!(Boolean) Reflection.get(context, "sslConfig", "isClientMode")) return;
        Object hash = Reflection.get(context, "outputRecord", "handshakeHash");
        synchronized (BY_HASH) {
            if (!BY_HASH.containsKey(hash)) BY_HASH.put(hash, new TlsSession());
        }
    }

    /** The session of an InputRecord or an OutputRecord, or null for a server's. */
    static TlsSession of(Object record) {
        Object hash = Reflection.get(record, "handshakeHash");
        synchronized (BY_HASH) {
            return BY_HASH.get(hash);
        }
    }

    /** A socket's records are sent by the thread that makes them. */
    static void shakingHands(Object outputRecord) {
        TlsSession session = of(outputRecord);
        if (session != null) show(session.message('c', 0));
    }

    /** The arguments are those of deliver: the record, an array, an offset and a length. */
    static void delivering(Object[] arguments) {
        TlsSession session = of(arguments[0]);
        int length = (Integer) arguments[3];
        if (session == null || length == 0) return;
        session.written(session.message('w', length).put((byte[]) arguments[1], (Integer) arguments[2], length));
    }

    /** The arguments are those of wrap: the engine, and the sources and destinations, each with an offset and a length. */
    static void wrapping(Object[] arguments) {
        int offset = (Integer) arguments[2];
        var before = new ByteBuffer[(Integer) arguments[3] + 1];
        before[0] = ((ByteBuffer[]) arguments[4])[(Integer) arguments[5]].duplicate();
        for (int place = 1; place < before.length; place++) {
            before[place] = ((ByteBuffer[]) arguments[1])[offset + place - 1].duplicate();
        }
        WRAPPING.set(before);
    }

    static void wrapped(SSLEngineResult result, Object engine) {
        ByteBuffer[] before = WRAPPING.get();
        WRAPPING.remove();
        TlsSession session = of(Reflection.get(engine, "conContext", "outputRecord"));
        if (session == null || before == null) return;
        // Any thread may send an engine's records, so its socket is known by its ClientHello.
        if (!session.greeted && result.bytesProduced() >= HELLO_BYTES) {
            session.greeted = true;
            show(session.message('h', HELLO_BYTES).put(before[0].slice(before[0].position(), HELLO_BYTES)));
        }
        if (result.bytesConsumed() == 0) return;
        ByteBuffer message = session.message('w', result.bytesConsumed());
        for (int place = 1; place < before.length; place++) {
            ByteBuffer source = before[place];
            message.put(source.slice(source.position(), Math.min(source.remaining(), message.remaining())));
        }
        session.written(message);
    }

    static void decoded(Object[] plaintexts, Object inputRecord) {
        if (plaintexts == null) return;
        for (Object plaintext : plaintexts) {
            if ((Byte) Reflection.get(plaintext, "contentType") != APPLICATION_DATA) continue;
            TlsSession session = of(inputRecord);
            if (session == null) return;
            ByteBuffer fragment = ((ByteBuffer) Reflection.get(plaintext, "fragment")).duplicate();
            session.turns.read(fragment.remaining());
            show(session.message('r', fragment.remaining()).put(fragment));
        }
    }

    private ByteBuffer message(char kind, int length) {
        return ByteBuffer.allocate(MARK.length + id.length + 1 + length).put(MARK).put(id).put((byte) kind);
    }

    private void written(ByteBuffer message) {
        FileOutputStream opened = sink();
        turns.writing();
        write(opened, message);
    }

    private static void show(ByteBuffer message) {
        write(sink(), message);
    }

    private static void write(FileOutputStream opened, ByteBuffer message) {
        try {
            opened.write(message.array());
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    private static synchronized FileOutputStream sink() {
        try {
            if (sink != null) return sink;
            // A regular file in its place would keep the plaintext.
            var nowhere = new File("/dev/null");
            if (nowhere.exists() && !nowhere.isFile()) sink = new FileOutputStream(nowhere);
            return sink;
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }
}
