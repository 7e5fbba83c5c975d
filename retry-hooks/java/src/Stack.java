package retryscope;

import java.lang.StackWalker.StackFrame;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** The current thread's frames, without the JDK's and the agent's. */
final class Stack implements Consumer<StackFrame> {
    private static final StackWalker WALKER = StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE);

    /** Innermost first. */
    final List<Frame> frames = new ArrayList<>();
    /** How many of them are the program's own. */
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

    @Override
    public void accept(StackFrame walked) {
        Class<?> type = walked.getDeclaringClass();
        Source source = Source.of(type);
        if (source == Source.HIDDEN) {
            blocking |= type.getName().equals("sun.nio.ch.NioSocketImpl");
            return;
        }
        var frame = new Frame(source, walked.toStackTraceElement());
        if (frame.isGenerated()) return;
        frames.add(frame);
        // Code that was compiled without lines still has distinct places.
        int position = frame.element.getLineNumber() > 0 ? frame.element.getLineNumber() : ~walked.getByteCodeIndex();
        long step = mix(mix(mix(0, type.getName().hashCode()), frame.element.getMethodName().hashCode()), position);
        hash = mix(hash, step);
        if (source.isOwn()) {
            ownHash = mix(ownHash, step);
            depth++;
        }
    }

    private static long mix(long hash, long value) {
        return Long.rotateLeft((hash ^ value) * 0x9e3779b97f4a7c15L, 31);
    }
}
