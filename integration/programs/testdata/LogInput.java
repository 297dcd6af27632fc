import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.function.Consumer;

/** Logs standard input through "logback" or "log4j2". The line "ping" is answered with "pong". */
public class LogInput {
    public static void main(String[] args) throws IOException {
        Consumer<String> log = args[0].equals("logback")
                ? org.slf4j.LoggerFactory.getLogger("app")::info
                : org.apache.logging.log4j.LogManager.getLogger("app")::info;
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            if (line.equals("ping")) {
                System.out.println("pong");
            } else {
                log.accept(line);
            }
        }
    }
}
