import java.net.HttpURLConnection;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Asks for a URL until it is served, through an SSLSocket or through an SSLEngine. */
public final class Secure {
    private Secure() {}

    public static void main(String[] arguments) throws Exception {
        var address = URI.create(arguments[1]);
        HttpClient client = arguments[0].equals("engine") ? HttpClient.newHttpClient() : null;
        for (int attempt = 0; attempt < 6; attempt++) {
            if ((client == null ? overSocket(address) : overEngine(client, address)) == 200) return;
            Thread.sleep(30);
        }
        System.exit(1);
    }

    private static int overSocket(URI address) throws Exception {
        return ((HttpURLConnection) address.toURL().openConnection()).getResponseCode(); // socket
    }

    private static int overEngine(HttpClient client, URI address) throws Exception {
        var request = HttpRequest.newBuilder(address).build();
        return client.send(request, HttpResponse.BodyHandlers.discarding()).statusCode(); // engine
    }
}
