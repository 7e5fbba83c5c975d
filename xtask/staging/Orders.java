import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.net.HttpURLConnection;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;

/** The order service: a JVM with a pool of threads, a blocking HTTP client and JDBC. It drops trace headers. */
public final class Orders {
    private static final String CALL_HEADER = "X-Staging-Call";
    private static final String STOCK = System.getenv("UPSTREAM");
    private static final String POSTGRES = System.getenv("POSTGRES");
    private static final ThreadLocal<Connection> DATABASE = new ThreadLocal<>();

    private record Call(String id, String token, byte[] body) {}

    private record Reply(int status, String text) {}

    private Orders() {}

    private static void log(String line) {
        System.out.print(String.format(Locale.ROOT, "%.3f %s\n", System.currentTimeMillis() / 1000.0, line));
    }

    private static void logAttempt(Call call, String target, int number, Object result, String operation) {
        log("out " + call.id() + " " + target + " " + number + " " + result + " " + operation);
    }

    private static Reply send(Call call, String path) throws IOException {
        var connection = (HttpURLConnection) URI.create("http://" + STOCK + path).toURL().openConnection();
        connection.setConnectTimeout(1000);
        connection.setReadTimeout(1000);
        connection.setRequestProperty(CALL_HEADER, call.id());
        connection.setRequestProperty("Authorization", call.token());
        if (call.body().length > 0) {
            connection.setDoOutput(true);
            connection.getOutputStream().write(call.body());
        }
        // Unlike getResponseCode, this does not connect a second time after a failure.
        try (InputStream body = connection.getInputStream()) {
            return new Reply(connection.getResponseCode(), new String(body.readAllBytes(), StandardCharsets.UTF_8));
        } catch (IOException failure) {
            try (InputStream body = connection.getErrorStream()) {
                if (body == null) {
                    throw failure;
                }
                return new Reply(connection.getResponseCode(), new String(body.readAllBytes(), StandardCharsets.UTF_8));
            }
        }
    }

    private static Reply attempt(Call call, int number, String path) {
        try {
            Reply reply = send(call, path);
            logAttempt(call, STOCK, number, reply.status(), path);
            return reply;
        } catch (IOException failure) {
            logAttempt(call, STOCK, number, "error", path);
            return new Reply(503, "stock is unavailable");
        }
    }

    private static Reply askStock(Call call, String path) throws IOException, InterruptedException {
        String[] policy = Files.readString(Path.of(System.getenv("CONTROL"))).split(" ");
        long waitMs = Long.parseLong(policy[1]);
        for (int number = 1; ; number++) {
            Reply reply = attempt(call, number, path);
            if (reply.status() < 500 || number >= Integer.parseInt(policy[0])) {
                return reply;
            }
            Thread.sleep((long) (waitMs * ThreadLocalRandom.current().nextDouble(0.5, 1.5)));
            waitMs *= 2;
        }
    }

    /** The number that a statement returns, or 0 if it has no rows. A lost connection is replaced by the next call. */
    private static int query(Call call, String sql, int value) throws SQLException {
        String result = "error";
        try {
            if (DATABASE.get() == null || DATABASE.get().isClosed()) {
                String url = "jdbc:postgresql://" + POSTGRES + "/postgres?user=shop&sslmode=disable";
                DATABASE.set(DriverManager.getConnection(url));
            }
            try (PreparedStatement statement = DATABASE.get().prepareStatement(sql)) {
                statement.setInt(1, value);
                try (ResultSet rows = statement.executeQuery()) {
                    result = "ok";
                    return rows.next() ? rows.getInt(1) : 0;
                }
            }
        } finally {
            logAttempt(call, POSTGRES, 1, result, "query");
        }
    }

    private static Reply route(Call call, String path) throws IOException, InterruptedException, SQLException {
        if (path.equals("/healthz")) {
            return new Reply(200, "ok");
        }
        if (path.equals("/rates")) {
            return askStock(call, "/summary");
        }
        if (path.equals("/orders")) {
            Reply reservation = askStock(call, "/reservations");
            if (reservation.status() == 201) {
                query(call, "INSERT INTO orders (customer, item) VALUES (1, ?) RETURNING id", 1);
            }
            return reservation;
        }
        if (path.matches("/orders/\\d{1,9}")) {
            int order = Integer.parseInt(path.substring("/orders/".length()));
            int item = query(call, "SELECT item FROM orders WHERE id = ?", order);
            if (item > 0) {
                return askStock(call, "/items/" + item);
            }
        }
        return new Reply(404, "no such order");
    }

    private static void serve(HttpExchange exchange) throws IOException {
        var headers = exchange.getRequestHeaders();
        String token = Objects.requireNonNullElse(headers.getFirst("Authorization"), "");
        var call = new Call(headers.getFirst(CALL_HEADER), token, exchange.getRequestBody().readAllBytes());
        String path = exchange.getRequestURI().getPath();
        log("in " + call.id() + " " + path);
        Reply reply;
        try {
            reply = route(call, path);
        } catch (SQLException | InterruptedException failure) {
            reply = new Reply(503, "orders are unavailable");
        }
        try (exchange) {
            byte[] text = reply.text().getBytes(StandardCharsets.UTF_8);
            exchange.sendResponseHeaders(reply.status(), text.length);
            exchange.getResponseBody().write(text);
        }
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        System.setProperty("sun.net.http.retryPost", "false");
        URI listen = URI.create("http://" + System.getenv("LISTEN"));
        HttpServer server = HttpServer.create(new InetSocketAddress(listen.getHost(), listen.getPort()), 128);
        server.createContext("/", Orders::serve);
        server.setExecutor(Executors.newFixedThreadPool(32));
        server.start();
        while (true) {
            Thread.sleep(2000);
            attempt(new Call("health", "", new byte[0]), 1, "/healthz");
        }
    }
}
