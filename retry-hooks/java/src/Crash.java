package retryscope;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.nio.channels.UnresolvedAddressException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;

/** Reports an exception that has ended a thread or a test. */
final class Crash {
    /** Causes can form a ring. */
    private static final int MOST_CAUSES = 16;

    private Crash() {}

    static void report(Throwable thrown, Test test) {
        if (!Attempt.anyMade) return;
        for (int count = 0; count < MOST_CAUSES && isWrapper(thrown); count++) thrown = thrown.getCause();
        StackTraceElement[] trace = thrown.getStackTrace();
        boolean fault = isMistake(thrown, trace) && !comesFromPeerOrAssertion(thrown);
        String start = "x" + Task.current().idIfUsed() + Test.idOf(test) + "{\"type\":"
                + Notes.quoted(thrown.getClass().getName()) + ",\"fault\":" + fault + ",\"frames\":";
        Notes.send(start + Frame.json(frames(trace), Notes.ROOM - start.length() - 1) + "}");
    }

    private static boolean isWrapper(Throwable thrown) {
        Throwable cause = thrown.getCause();
        if (cause == null) return false;
        // A fork-join task's exception is thrown again as a copy, which is made by reflection.
        boolean copy = cause.getClass() == thrown.getClass() && isMadeForCaller(thrown.getStackTrace());
        return copy || thrown instanceof ExecutionException || thrown instanceof CompletionException
                || thrown instanceof InvocationTargetException;
    }

    private static boolean isMistake(Throwable thrown, StackTraceElement[] trace) {
        if (thrown.getClass().getClassLoader() != null || isMadeForCaller(trace)) return false;
        if (thrown instanceof StackOverflowError) return true;
        boolean inJdk = trace.length > 0 && Source.isJdk(trace[0].getModuleName());
        if (thrown instanceof IllegalArgumentException) return inJdk && !(thrown instanceof UnresolvedAddressException);
        String wording = jvmWording(thrown);
        if (wording == null) return false;
        // Compiled code that keeps failing throws with no trace and no message.
        if (inJdk || trace.length == 0) return true;
        return thrown.getMessage() != null && thrown.getMessage().matches(wording);
    }

    /** Only its message tells an exception that the JVM raised from one of the same type that the program threw. */
    private static String jvmWording(Throwable thrown) {
        if (thrown instanceof NullPointerException) return "Cannot (invoke|read|assign|load|store|throw|enter) .*";
        if (thrown instanceof ArithmeticException) return "/ by zero";
        if (thrown instanceof IndexOutOfBoundsException) return "Index -?\\d+ out of bounds for length \\d+";
        if (thrown instanceof ClassCastException) return "class .* cannot be cast to class .*";
        return thrown instanceof NegativeArraySizeException ? "-\\d+" : null;
    }

    /** As by {@code orElseThrow(IllegalArgumentException::new)}, whose trace starts in the JDK. */
    private static boolean isMadeForCaller(StackTraceElement[] trace) {
        String method = trace.length == 0 ? "" : trace[0].getMethodName();
        return method.equals("orElseThrow") || method.startsWith("newInstance");
    }

    private static boolean comesFromPeerOrAssertion(Throwable thrown) {
        for (int count = 0; count < MOST_CAUSES && thrown != null; count++, thrown = thrown.getCause()) {
            if (thrown instanceof IOException || thrown instanceof AssertionError) return true;
            // By name, because the JVM may lack that module.
            for (Class<?> type = thrown.getClass(); type != null; type = type.getSuperclass()) {
                if (type.getName().equals("java.sql.SQLException")) return true;
            }
        }
        return false;
    }

    /** A trace has only the classes' names. To ask a class loader for them would run the program's code. */
    private static List<Frame> frames(StackTraceElement[] trace) {
        Map<String, Source> sources = new HashMap<>();
        for (StackTraceElement element : trace) sources.put(element.getClassName(), Source.HIDDEN);
        for (Class<?> type : Transformer.instrumentation.getAllLoadedClasses()) {
            if (sources.get(type.getName()) == Source.HIDDEN) sources.put(type.getName(), Source.of(type));
        }
        List<Frame> frames = new ArrayList<>();
        for (StackTraceElement element : trace) {
            Source source = sources.get(element.getClassName());
            if (source != Source.HIDDEN && !Frame.isGenerated(element)) frames.add(new Frame(source, element));
        }
        return frames;
    }
}
