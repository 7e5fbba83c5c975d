import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;

/** A service with a pool of 200 threads. Its argument is how many attempts a request may make. */
final class PoolService {
    private static final URI STOCK = URI.create("http://127.0.0.1:9000/stock");
    private static final AtomicInteger attempts = new AtomicInteger();
    private static final AtomicInteger retries = new AtomicInteger();

    private static boolean hasStock() {
        attempts.incrementAndGet();
        try {
            return ((HttpURLConnection) STOCK.toURL().openConnection()).getResponseCode() == 200;
        } catch (IOException refused) {
            return false;
        }
    }

    private static void checkout(HttpExchange exchange, int mostAttempts) throws IOException {
        boolean hasStock = hasStock();
        for (int attempt = 1; attempt < mostAttempts && !hasStock; attempt++) {
            retries.incrementAndGet();
            hasStock = hasStock();
        }
        exchange.sendResponseHeaders(hasStock ? 200 : 502, -1);
        exchange.close();
    }

    public static void main(String[] arguments) throws IOException {
        int mostAttempts = Integer.parseInt(arguments[0]);
        ExecutorService pool = Executors.newFixedThreadPool(200);
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 8000), 0);
        server.createContext("/checkout", exchange -> checkout(exchange, mostAttempts));
        server.setExecutor(pool);
        server.start();
        System.in.readAllBytes();
        System.out.println(attempts + " " + retries);
        server.stop(0);
        pool.shutdown();
    }
}
