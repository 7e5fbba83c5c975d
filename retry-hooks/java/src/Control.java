package retryscope;

import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.locks.LockSupport;

/** Asks {@code inject} its questions. The README of retry-hooks defines them. */
final class Control {
    static final String FOLDER = System.getenv("RETRYSCOPE_CONTROL");
    /** Even if every character takes three bytes, this many fit in a question. */
    private static final int LONGEST_TEXT = 600;
    private static final long MILLISECOND = 1_000_000;

    private Control() {}

    /** Gives {@code otherwise} if there is nobody to ask. */
    static synchronized boolean ask(String verb, String first, String second, boolean otherwise) {
        if (FOLDER == null || !isAlive()) return otherwise;
        String pid = Long.toString(ProcessHandle.current().pid());
        String text = second.substring(0, Math.min(second.length(), LONGEST_TEXT)).replace('\t', ' ').replace('\n', ' ');
        try (var questions = new RandomAccessFile(new File(FOLDER, "questions"), "rw")) {
            questions.write((String.join("\t", pid, verb, first, text) + "\n").getBytes(StandardCharsets.UTF_8));
            var own = new File(FOLDER, pid);
            while (!own.exists() && isAlive()) LockSupport.parkNanos(MILLISECOND);
            try (var answers = new RandomAccessFile(own, "r")) {
                int answer = answers.read();
                return answer < 0 ? otherwise : answer == 'y';
            }
        } catch (IOException gone) {
            return otherwise;
        }
    }

    private static boolean isAlive() {
        return new File(FOLDER, "alive").exists();
    }
}
