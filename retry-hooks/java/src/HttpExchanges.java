package retryscope;

import java.util.Collections;
import java.util.Map;
import java.util.WeakHashMap;

/** Carries what is known at a call of java.net.http.HttpClient to the socket on which its own threads send it. */
final class HttpExchanges {
    /** By MultiExchange, which spans one call of send or sendAsync, with its redirects and the client's own retry. */
    private static final Map<Object, Attempt> REQUESTS = Collections.synchronizedMap(new WeakHashMap<>());

    private HttpExchanges() {}

    static void created(Object multiExchange) {
        REQUESTS.put(multiExchange, Attempt.forAnotherThread());
    }

    static void connecting(Object httpConnection, Object exchange) {
        connection(httpConnection).lend(REQUESTS.get(Reflection.get(exchange, "multi")), false);
    }

    static void requesting(Object exchangeImpl, boolean http2) {
        Attempt attempt = REQUESTS.get(Reflection.get(exchangeImpl, "exchange", "multi"));
        Object httpConnection = Reflection.get(exchangeImpl, "connection()");
        connection(httpConnection).lend(attempt, http2);
        if ((Boolean) Reflection.get(httpConnection, "isSecure()")) {
            TlsSession session = TlsSession.of(Reflection.get(httpConnection, "engine", "conContext", "outputRecord"));
            if (session != null) session.turns.lend(attempt, http2);
        }
    }

    /** A WebSocket's messages do not come from the line that opened it. */
    static void upgraded(Object rawChannel) {
        connection(Reflection.get(rawChannel, "connection")).takeBack();
    }

    private static Connection connection(Object httpConnection) {
        return Connection.of(Reflection.get(httpConnection, "channel()", "fd"));
    }
}
