package retryscope;

import java.io.File;
import java.util.Random;
import java.util.concurrent.atomic.AtomicLong;

/** How notes are spelt and sent. The README of retry-hooks defines them. */
final class Notes {
    static final String NONE = "00000000";
    private static final String PREFIX = "/dev/null/retryscope/1/";
    /** The most bytes in a note. */
    static final int ROOM = 4000 - PREFIX.length();

    private static final long IDS = 2_821_109_907_456L; // 36 to the power of 8
    private static final long START = new Random().nextLong(IDS);
    private static final AtomicLong COUNT = new AtomicLong();

    private Notes() {}

    static void send(String note) {
        if (note.length() <= ROOM) new File(PREFIX + note).exists();
    }

    static String newId() {
        return id(COUNT.incrementAndGet());
    }

    /** The id that a number has in this process. It is never {@link #NONE}. */
    static String id(long number) {
        return padded(Long.toString(1 + Math.floorMod(START + number, IDS - 1), 36), 8);
    }

    static String padded(String digits, int width) {
        return "0".repeat(width - digits.length()) + digits;
    }

    /** A JSON string in ASCII. It has no two slashes in a row, because {@link File} would drop one. */
    static String quoted(String text) {
        var json = new StringBuilder("\"");
        char last = 0;
        for (char next : text.toCharArray()) {
            if (next == '"' || next == '\\' || next == '/' && last == '/') json.append('\\');
            if (next >= ' ' && next <= '~') json.append(next);
            else json.append("\\u").append(padded(Integer.toHexString(next), 4));
            last = next;
        }
        return json.append('"').toString();
    }
}
