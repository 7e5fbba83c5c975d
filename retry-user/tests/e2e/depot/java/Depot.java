import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.net.Socket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

final class Depot {
    static final String ROUTES = "http://127.0.0.1:8081";
    static final String BILLING = "https://127.0.0.1:8443";
    static final HttpClient CLIENT = HttpClient.newBuilder().sslContext(trusting()).build();
    static final List<InputStream> OPENED = new ArrayList<>();

    static final class Failed extends Exception {
        private static final long serialVersionUID = 1;
        final int status;
        final long retryAfter;

        Failed(int status, long retryAfter) {
            this.status = status;
            this.retryAfter = retryAfter;
        }
    }

    record Policy(int attempts, long firstWait, boolean heeds, int givesUpOn) {
        int retry(Callable<Integer> work) throws Exception {
            for (int attempt = 1; ; attempt++) {
                try {
                    return work.call();
                } catch (Failed failed) {
                    if (attempt == attempts || failed.status == givesUpOn) throw failed;
                    Thread.sleep(Math.max(firstWait << attempt - 1, heeds ? failed.retryAfter : 0));
                }
            }
        }
    }

    static final Policy USUAL = new Policy(4, 40, true, 403);

    static SSLContext trusting() {
        try (var file = new FileInputStream(System.getenv("CERT"))) {
            var store = KeyStore.getInstance("PKCS12");
            store.load(null, null);
            store.setCertificateEntry("peer", CertificateFactory.getInstance("X.509").generateCertificate(file));
            var factory = TrustManagerFactory.getInstance("PKIX");
            factory.init(store);
            var context = SSLContext.getInstance("TLS");
            context.init(null, factory.getTrustManagers(), null);
            return context;
        } catch (IOException | GeneralSecurityException failure) {
            throw new IllegalStateException(failure);
        }
    }

    static int send(String method, String url, String body, String key) throws Failed, InterruptedException {
        var request = HttpRequest.newBuilder(URI.create(url)).timeout(Duration.ofSeconds(2));
        if (key != null) request.header("Idempotency-Key", key);
        try {
            request.method(method, HttpRequest.BodyPublishers.ofString(body));
            var reply = CLIENT.send(request.build(), HttpResponse.BodyHandlers.ofString());
            if (reply.statusCode() == 200) return Integer.parseInt(reply.body());
            throw new Failed(reply.statusCode(), 1000 * reply.headers().firstValueAsLong("Retry-After").orElse(0));
        } catch (IOException unanswered) {
            throw new Failed(0, 0);
        }
    }

    static boolean failsWith(int status, String method, String url) throws Exception {
        try {
            send(method, url, "", null);
            return false;
        } catch (Failed failed) {
            if (failed.status != status) throw failed;
            return true;
        }
    }

    static void track() throws Exception {
        new Policy(0, 500, true, 403).retry(() -> send("GET", ROUTES + "/track", "", null));
    }

    static int weigh() throws Exception {
        for (int attempt = 0; attempt < 5; attempt++) {
            if (!failsWith(0, "GET", ROUTES + "/weight")) return 0;
        }
        throw new Failed(0, 0);
    }

    static void signIn() throws Exception {
        new Policy(6, 40, true, -1).retry(() -> send("GET", ROUTES + "/session", "", null));
    }

    static void dispatch(List<Integer> parcels) throws Exception {
        for (var waiting = new ArrayDeque<>(parcels); !waiting.isEmpty(); ) {
            int parcel = waiting.remove();
            if (!failsWith(0, "PUT", ROUTES + "/van?parcel=" + parcel)) continue;
            waiting.add(parcel);
            Thread.sleep(40);
        }
    }

    static void settle() throws Exception {
        for (var steps = new ArrayDeque<>(List.of("/open", "/close")); !steps.isEmpty(); ) {
            if (failsWith(0, "PUT", BILLING + steps.peek())) TimeUnit.SECONDS.sleep(1);
            else steps.remove();
        }
    }

    static void bill(Supplier<String> key) throws Exception {
        USUAL.retry(() -> send("POST", BILLING + "/bills", "7", key.get()));
    }

    static int scan(InputStream label) throws Exception {
        return USUAL.retry(() -> send("PUT", ROUTES + "/labels", new String(label.readAllBytes()), null));
    }

    static void fileManifest() throws Exception {
        USUAL.retry(() -> {
            // Two, since this client closes its sockets late, which can hide a leak of one in so few attempts.
            for (int file = 0; file < 2; file++) OPENED.add(new FileInputStream(System.getenv("CERT")));
            int result = send("PUT", ROUTES + "/manifest", "parcels", null);
            for (int file = 0; file < 2; file++) OPENED.remove(OPENED.size() - 1).close();
            return result;
        });
    }

    static void countShelves() throws IOException {
        try (var shelves = new Socket("127.0.0.1", 8080)) {
            shelves.setSoTimeout(2000);
            var replies = new BufferedReader(new InputStreamReader(shelves.getInputStream()));
            do {
                shelves.getOutputStream().write("*1\r\n$6\r\nDBSIZE\r\n".getBytes());
            } while (String.valueOf(replies.readLine()).startsWith("-LOADING"));
        }
    }

    static void tariff() throws Exception {
        while (failsWith(429, "GET", BILLING + "/tariff")) Thread.sleep(1000);
    }

    static void locate() throws Exception {
        new Policy(4, 40, false, 403).retry(() -> send("GET", ROUTES + "/place", "", null));
    }

    static void book() throws Exception {
        var reasons = Map.of(429, "busy", 503, "down", 403, "barred");
        USUAL.retry(() -> {
            try {
                return send("PUT", ROUTES + "/slot", "", null);
            } catch (Failed failed) {
                System.out.println(reasons.get(failed.status).trim());
                throw failed;
            }
        });
    }

    static void listVans(Runnable onAttempt) throws Exception {
        USUAL.retry(() -> {
            onAttempt.run();
            return send("GET", ROUTES + "/vans", "", null);
        });
    }

    static int awaitGate() throws Exception {
        for (var deadline = Instant.now().plusSeconds(30); ; Thread.sleep(1000)) {
            try {
                return send("GET", ROUTES + "/gate", "", null);
            } catch (Failed failed) {
                if (failed.status == 403 || Instant.now().isAfter(deadline)) throw failed;
            }
        }
    }

    static void notify(int count) throws InterruptedException {
        while (count-- > 0) {
            try {
                send("POST", ROUTES + "/news", "left", null);
            } catch (Failed ignored) {
                continue;
            }
        }
    }
}
