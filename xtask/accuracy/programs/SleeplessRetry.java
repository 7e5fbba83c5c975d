import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Retries with no wait. A cold JVM still takes milliseconds between attempts, and sends them from its workers. */
final class SleeplessRetry {
    private static final int MOST_ATTEMPTS = 50;

    public static void main(String[] arguments) throws IOException, InterruptedException {
        HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        HttpRequest request = HttpRequest.newBuilder(URI.create("http://127.0.0.1:9000/stock")).build();
        int attempts = 0;
        int status;
        do {
            attempts++;
            status = client.send(request, HttpResponse.BodyHandlers.discarding()).statusCode();
        } while (status != 200 && attempts < MOST_ATTEMPTS);
        System.out.println(attempts + " " + (attempts - 1));
    }
}
