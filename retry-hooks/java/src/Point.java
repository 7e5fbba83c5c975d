package retryscope;

import java.util.function.BiConsumer;
import javax.net.ssl.SSLEngineResult;

/** The methods that are patched, and what each one tells. One that a version of its class lacks is left out. */
enum Point implements BiConsumer<Object, Object> {
    // Datagram sockets use a third overload, whose third parameter is no SocketAddress.
    SOCKET_CONNECT("sun/nio/ch/Net", "static connect(Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)", 0),
    CHANNEL_CONNECT("sun/nio/ch/Net", "static connect(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/S", 1),
    UNIX_CONNECT("sun/nio/ch/UnixDomainSockets", "static connect(Ljava/io/FileDescriptor;Ljava/nio/file/Path;)", 0),
    WRITE("sun/nio/ch/SocketDispatcher", "write(Ljava/io/FileDescriptor;", 1),
    WRITEV("sun/nio/ch/SocketDispatcher", "writev(Ljava/io/FileDescriptor;", 1),
    READ("sun/nio/ch/SocketDispatcher", "read(Ljava/io/FileDescriptor;", 1),
    READV("sun/nio/ch/SocketDispatcher", "readv(Ljava/io/FileDescriptor;", 1),

    HTTP_SEND("jdk/internal/net/http/MultiExchange", "<init>(", 0),
    HTTP_CONNECT("jdk/internal/net/http/PlainHttpConnection", "connectAsync(L", 1),
    HTTP1_REQUEST("jdk/internal/net/http/Http1Exchange", "sendHeadersAsync()", 0),
    HTTP2_REQUEST("jdk/internal/net/http/Stream", "sendHeadersAsync()", 0),
    WEB_SOCKET("jdk/internal/net/http/RawChannelTube", "<init>(", 0),

    TLS_START("sun/security/ssl/TransportContext", "kickstart()", 0),
    TLS_HANDSHAKE("sun/security/ssl/SSLSocketOutputRecord", "encodeHandshake(", 0),
    TLS_DELIVER("sun/security/ssl/SSLSocketOutputRecord", "deliver([BII)", Point.ARGUMENTS),
    TLS_WRAP("sun/security/ssl/SSLEngineImpl", "wrap([Ljava/nio/ByteBuffer;II[Ljava/nio/ByteBuffer;II)", Point.ARGUMENTS),
    TLS_WRAPPED("sun/security/ssl/SSLEngineImpl", "wrap([Ljava/nio/ByteBuffer;II[Ljava/nio/ByteBuffer;II)", 0),
    TLS_SOCKET_READ("sun/security/ssl/SSLSocketInputRecord", "decode([Ljava/nio/ByteBuffer;II)", 0),
    TLS_ENGINE_READ("sun/security/ssl/SSLEngineInputRecord", "decode([Ljava/nio/ByteBuffer;II)", 0),

    JUNIT4_START("org/junit/runner/notification/RunNotifier", "fireTestStarted(L", 1),
    JUNIT4_FAILURE("org/junit/runner/notification/RunNotifier", "fireTestFailure(L", 1),
    JUNIT4_FINISH("org/junit/runner/notification/RunNotifier", "fireTestFinished(L", 1),
    JUPITER_START("org/junit/platform/engine/support/hierarchical/NodeTestTask", "executeRecursively()", 0),
    JUPITER_FINISH("org/junit/platform/engine/support/hierarchical/NodeTestTask", "reportCompletion()", 0),

    // Only under `inject`.
    JUNIT4_BODY("org/junit/internal/runners/statements/InvokeMethod", "evaluate()", 0),
    JUNIT4_AFTER("org/junit/internal/runners/statements/RunAfters", "invokeMethod(", 0),
    JUPITER_TEST("org/junit/jupiter/engine/descriptor/TestMethodTestDescriptor", "execute(Lorg/junit/jupiter/", 0),
    JUPITER_BODY("org/junit/jupiter/engine/descriptor/TestMethodTestDescriptor", "invokeTestMethod(Lorg/junit/", 0),
    JUPITER_AFTER_BODY("org/junit/jupiter/engine/descriptor/TestMethodTestDescriptor", "invokeTestMethod(Lorg/junit/", 1),
    TRUST_MANAGER("sun/security/ssl/X509TrustManagerImpl", "<init>(Ljava/lang/String;Ljava/util/Collection;)", 2),

    // It runs before any handler, whoever set that.
    UNCAUGHT("java/lang/Thread", "dispatchUncaughtException(L", 1);

    /** In place of a local: an array of {@code this} and the arguments, each of which is an object or an int. */
    static final int ARGUMENTS = -1;

    final String owner;
    /** How the method's name and descriptor start. It must show that local 0 and {@link #local} are objects. */
    final String signature;
    final int local;

    Point(String owner, String signature, int local) {
        this.owner = owner;
        this.signature = signature;
        this.local = local;
    }

    boolean isOn() {
        if (this == TRUST_MANAGER) return Authority.FILE != null;
        boolean isForTurns = compareTo(JUNIT4_BODY) >= 0 && compareTo(JUPITER_AFTER_BODY) <= 0;
        return !isForTurns || Control.FOLDER != null;
    }

    /** Whether it is reached as the method returns, and not as it starts. */
    boolean atReturn() {
        boolean tellsResult = this == TLS_WRAPPED || this == TLS_SOCKET_READ || this == TLS_ENGINE_READ;
        boolean isMade = signature.startsWith("<init>") && this != TRUST_MANAGER;
        return tellsResult || isMade || this == READ || this == READV || this == JUPITER_AFTER_BODY;
    }

    /** {@code first} is what the method returns, or else local 0. {@code second} is {@link #local}. */
    @Override
    public void accept(Object first, Object second) {
        switch (this) {
            case SOCKET_CONNECT, CHANNEL_CONNECT, UNIX_CONNECT -> Connection.of(second).connecting();
            case WRITE, WRITEV -> Connection.of(second).writing();
            case READ, READV -> Connection.of(second).read(((Number) first).longValue());
            case HTTP_SEND -> HttpExchanges.created(first);
            case HTTP_CONNECT -> HttpExchanges.connecting(first, second);
            case HTTP1_REQUEST, HTTP2_REQUEST -> HttpExchanges.requesting(first, this == HTTP2_REQUEST);
            case WEB_SOCKET -> HttpExchanges.upgraded(first);
            case TLS_START -> TlsSession.starting(first);
            case TLS_HANDSHAKE -> TlsSession.shakingHands(first);
            case TLS_DELIVER -> TlsSession.delivering((Object[]) second);
            case TLS_WRAP -> TlsSession.wrapping((Object[]) second);
            case TLS_WRAPPED -> TlsSession.wrapped((SSLEngineResult) first, second);
            case TLS_SOCKET_READ, TLS_ENGINE_READ -> TlsSession.decoded((Object[]) first, second);
            case JUNIT4_START -> Test.started(second);
            case JUNIT4_FAILURE -> JUnit.failed(second);
            case JUNIT4_FINISH -> Test.finished(second);
            case JUPITER_START -> JUnit.nodeStarted(first);
            case JUPITER_FINISH -> JUnit.nodeFinished(first);
            case JUNIT4_BODY -> {
                Turn.skipIfUnwanted(first, "org.junit.AssumptionViolatedException");
                Turn.begin();
            }
            case JUNIT4_AFTER -> Turn.cleanUp(Test.current());
            case JUPITER_TEST -> Turn.skipIfUnwanted(first, "org.opentest4j.TestAbortedException");
            case JUPITER_BODY -> Turn.begin();
            case JUPITER_AFTER_BODY -> JUnit.bodyFinished(second);
            case TRUST_MANAGER -> {}
            case UNCAUGHT -> Crash.report((Throwable) second, Test.current());
        }
    }
}
