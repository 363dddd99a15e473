import java.net.HttpURLConnection;
import java.net.URI;

/** Prints the status of a HEAD request for each pair of arguments: a URL and an Authorization header. */
class Handshake {
    public static void main(String[] arguments) throws Exception {
        for (int index = 0; index < arguments.length; index += 2) {
            var connection = (HttpURLConnection) URI.create(arguments[index]).toURL().openConnection();
            connection.setRequestMethod("HEAD");
            if (!arguments[index + 1].isEmpty()) {
                connection.setRequestProperty("Authorization", arguments[index + 1]);
            }
            System.out.println(connection.getResponseCode());
        }
    }
}
