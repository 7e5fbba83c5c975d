package retryscope;

import java.lang.StackWalker.StackFrame;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** The current thread's frames, without the JDK's and the agent's. */
final class Stack implements Consumer<StackFrame> {
    private static final StackWalker WALKER = StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE);

    private final List<StackFrame> walked = new ArrayList<>();
    /** How many frames are the program's own. */
    int depth;
    /** Whether it is in a java.net.Socket, which no event loop uses. */
    boolean blocking;
    long hash;
    private long ownHash;

    static Stack current() {
        var stack = new Stack();
        WALKER.forEach(stack);
        return stack;
    }

    String place() {
        return depth == 0 ? Notes.NONE : Notes.id(ownHash);
    }

    boolean isEmpty() {
        return walked.isEmpty();
    }

    /** Innermost first. */
    List<Frame> frames() {
        List<Frame> frames = new ArrayList<>();
        for (StackFrame frame : walked) {
            StackTraceElement element = frame.toStackTraceElement();
            if (!Frame.isGenerated(element)) frames.add(new Frame(Source.of(frame.getDeclaringClass()), element));
        }
        return frames;
    }

    @Override
    public void accept(StackFrame frame) {
        String type = frame.getDeclaringClass().getName();
        Source source = Source.of(frame.getDeclaringClass());
        if (source == Source.HIDDEN) {
            blocking |= type.equals("sun.nio.ch.NioSocketImpl");
            return;
        }
        walked.add(frame);
        // Names and lines are the slow part, so a library's frame is told by its class and offset alone.
        hash = mix(mix(hash, type.hashCode()), frame.getByteCodeIndex());
        if (!source.isOwn()) return;
        StackTraceElement element = frame.toStackTraceElement();
        if (Frame.isGenerated(element)) return;
        // Code that was compiled without lines still has distinct places.
        int position = element.getLineNumber() > 0 ? element.getLineNumber() : ~frame.getByteCodeIndex();
        ownHash = mix(mix(mix(ownHash, type.hashCode()), element.getMethodName().hashCode()), position);
        hash = mix(hash, ownHash);
        depth++;
    }

    private static long mix(long hash, long value) {
        return Long.rotateLeft((hash ^ value) * 0x9e3779b97f4a7c15L, 31);
    }
}
