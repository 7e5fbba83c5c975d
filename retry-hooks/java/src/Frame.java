package retryscope;

import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.StringJoiner;

/** A frame of the program or of a library, and how a list of them is made to fit in a note. */
final class Frame {
    private final StackTraceElement element;
    private final Source source;

    Frame(Source source, StackTraceElement element) {
        this.source = source;
        this.element = element;
    }

    /** Whether it is a proxy's, a mock's or a compiler's accessor. */
    static boolean isGenerated(StackTraceElement element) {
        return element.getLineNumber() < 0 && element.getClassName().contains("$")
                || element.getMethodName().startsWith("access$");
    }

    /** As many of the frames as fit in {@code room} bytes, in their order. */
    static String json(List<Frame> frames, int room) {
        var all = new StringJoiner(",", "[", "]");
        for (Frame frame : frames) all.add(frame.json());
        if (all.length() <= room) return all.toString();

        String[] kept = new String[frames.size()];
        room -= "[]".length();
        for (int index : byWorth(frames)) {
            String json = frames.get(index).json();
            room -= json.length() + ",".length();
            if (room < 0) break;
            kept[index] = json;
        }
        var list = new StringJoiner(",", "[", "]");
        for (String json : kept) if (json != null) list.add(json);
        return list.toString();
    }

    /**
     * The frames' indices: own frames, then libraries' by their distance from an own frame or the socket, and last what
     * recursion repeats. Outside the outermost own frame distance counts for more, since a test runner fills that part.
     */
    private static int[] byWorth(List<Frame> frames) {
        int count = frames.size();
        long[] ranks = new long[count];
        for (int index = 0, own = -1; index < count; index++) {
            if (frames.get(index).source.isOwn()) own = index;
            ranks[index] = index - own;
        }
        for (int index = count - 1, own = -1; index >= 0; index--) {
            if (frames.get(index).source.isOwn()) own = index;
            ranks[index] = own < 0 ? 4 * ranks[index] : Math.min(ranks[index], own - index);
        }
        Set<StackTraceElement> seen = new HashSet<>();
        for (int index = 0; index < count; index++) {
            Frame frame = frames.get(index);
            if (!seen.add(frame.element)) ranks[index] = frame.source.isOwn() ? 4L * count : ranks[index] + 4L * count;
            ranks[index] = ranks[index] << 32 | index;
        }
        Arrays.sort(ranks);
        int[] indices = new int[count];
        for (int index = 0; index < count; index++) indices[index] = (int) ranks[index];
        return indices;
    }

    private String json() {
        // Not by the element itself, which may keep its class from being unloaded.
        String key = element.getMethodName() + ":" + element.getLineNumber();
        String json = source.spelt.get(key);
        if (json == null) source.spelt.put(key, json = spell());
        return json;
    }

    private String spell() {
        String type = element.getClassName();
        String function = type.substring(type.lastIndexOf('.') + 1) + "." + element.getMethodName();
        String jar = source.isOwn() ? "" : "," + Notes.quoted(source.jar);
        int line = Math.max(element.getLineNumber(), 0);
        return "[" + Notes.quoted(function) + "," + Notes.quoted(source.file(element)) + "," + line + jar + "]";
    }
}
