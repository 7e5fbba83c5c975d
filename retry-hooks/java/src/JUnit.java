package retryscope;

import java.util.Optional;

/** Reads JUnit 4's descriptions and failures, and the nodes that the JUnit Platform runs for Jupiter. */
final class JUnit {
    private JUnit() {}

    static void failed(Object failure) {
        Test test = Test.describedBy(Reflection.get(failure, "getDescription()"));
        Crash.report((Throwable) Reflection.get(failure, "getException()"), test);
        Turn.end(test, false);
    }

    /** A test's turn ends before its {@code AfterEach} methods. */
    static void bodyFinished(Object context) {
        var thrown = (Throwable) Reflection.get(context, "getThrowableCollector()", "getThrowable()");
        boolean hasFailed = thrown != null && !isAssumption(thrown);
        try {
            if (hasFailed) Crash.report(thrown, Test.current());
        } finally {
            Turn.end(Test.current(), !hasFailed);
        }
    }

    static void nodeStarted(Object node) {
        Object descriptor = Reflection.get(node, "testDescriptor");
        if ((Boolean) Reflection.get(descriptor, "isTest()")) Test.started(descriptor);
    }

    static void nodeFinished(Object node) {
        Object descriptor = Reflection.get(node, "testDescriptor");
        try {
            var thrown = (Throwable) Reflection.get(node, "throwableCollector", "getThrowable()");
            if (thrown != null && !isAssumption(thrown)) Crash.report(thrown, Test.describedBy(descriptor));
        } finally {
            Test.finished(descriptor);
        }
    }

    /** Such as {@code pkg.Class#method[2]}, or null for a test that is no method. */
    static String name(Object description) {
        try {
            if (description.getClass().getName().equals("org.junit.runner.Description")) return method(description);
            var name = new StringBuilder(method(((Optional<?>) Reflection.get(description, "getSource()")).get()));
            // The id of a repeated, parameterized or dynamic test has parts such as "[dynamic-test:#2]".
            String[] parts = Reflection.get(description, "getUniqueId()").toString().split(":#");
            for (int part = 1; part < parts.length; part++) {
                name.append('[').append(parts[part], 0, parts[part].indexOf(']') + 1);
            }
            return name.toString();
        } catch (RuntimeException noMethod) {
            return null;
        }
    }

    private static String method(Object source) {
        Object method = Reflection.get(source, "getMethodName()");
        return Reflection.get(source, "getClassName()") + (method == null ? "" : "#" + method);
    }

    private static boolean isAssumption(Throwable thrown) {
        String type = thrown.getClass().getName();
        return type.endsWith(".TestAbortedException") || type.endsWith(".AssumptionViolatedException");
    }
}
