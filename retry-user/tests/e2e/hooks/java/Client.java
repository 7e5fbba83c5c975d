import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Asks a failing server in several ways: {@code java Client MODE URL}. Comments mark the lines to be named. */
public class Client {
    public static void main(String[] args) throws Exception {
        URI url = URI.create(args[1]);
        switch (args[0]) {
            case "helper" -> throughHelper(url);
            case "http-client" -> withHttpClient(url);
            case "three-lines" -> fromThreeLines(url);
            case "overflow" -> overflowBackoff(url);
            case "pass-on" -> passErrorOn(url);
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    static void fetch(URI url) throws IOException {
        var connection = (HttpURLConnection) url.toURL().openConnection();
        int status = connection.getResponseCode(); // site
        connection.disconnect();
        if (status != 200) throw new IOException("status " + status);
    }

    static boolean succeeds(URI url) {
        try {
            fetch(url);
            return true;
        } catch (IOException failure) {
            return false;
        }
    }

    /** 30 attempts with no wait. */
    static void throughHelper(URI url) {
        for (int attempt = 0; attempt < 30; attempt++) {
            if (succeeds(url)) return; // loop
        }
    }

    /** 30 requests with no wait. HttpClient repeats a refused connect by itself. */
    static void withHttpClient(URI url) throws InterruptedException {
        var client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        var request = HttpRequest.newBuilder(url).build();
        for (int attempt = 0; attempt < 30; attempt++) {
            try {
                var response = client.send(request, HttpResponse.BodyHandlers.discarding()); // send
                if (response.statusCode() == 200) return;
            } catch (IOException failure) {
                continue;
            }
        }
    }

    /** No retry. */
    static void fromThreeLines(URI url) {
        succeeds(url); // first
        succeeds(url); // second
        succeeds(url); // third
    }

    /** The wait is capped at 20 ms, but turns negative after the fifth attempt. */
    static void overflowBackoff(URI url) throws InterruptedException {
        for (int wait = 1; !succeeds(url); wait *= 216) {
            Thread.sleep(Math.min(wait, 20)); // throws
        }
    }

    /** Gives up properly after four attempts. */
    static void passErrorOn(URI url) throws IOException, InterruptedException {
        for (int attempt = 1; ; attempt++) {
            try {
                fetch(url);
                return;
            } catch (IOException failure) {
                if (attempt == 4) throw failure;
                Thread.sleep(20L << attempt);
            }
        }
    }
}
