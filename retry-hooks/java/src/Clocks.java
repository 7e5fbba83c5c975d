package retryscope;

import java.nio.charset.StandardCharsets;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/**
 * Shortens the waits that {@code inject} allows, and puts the clocks forward by as much, so that deadlines still come. The
 * methods for both are native, so their callers are patched.
 */
final class Clocks extends ClassVisitor implements Opcodes {
    static final boolean IS_ON = "ask".equals(System.getenv("RETRYSCOPE_WAITS"));
    /** The JDK's classes that tell the date. Its others keep to the real time, by which they wait. */
    static final Set<String> DATES = Set.of("java/time/Clock", "java/time/Clock$SystemClock", "java/util/Date");
    /** In nanoseconds, for the monotonic clock and for the date. */
    static final long[] SKIPPED = new long[2];

    private static final long SHORTENED_TO = TimeUnit.MILLISECONDS.toNanos(1);
    private static final long SHORTEST = TimeUnit.MILLISECONDS.toNanos(10);
    private static final long LONGEST = TimeUnit.SECONDS.toNanos(2_000_000);

    private Clocks(ClassWriter writer) {
        super(ASM9, writer);
    }

    /** Null if it has nothing to change. */
    static byte[] patch(byte[] bytes) {
        var text = new String(bytes, StandardCharsets.ISO_8859_1);
        if (!(text.contains("sleep") || text.contains("nanoTime") || text.contains("currentTimeMillis"))) return null;
        var reader = new ClassReader(bytes);
        var writer = new ClassWriter(reader, 0);
        reader.accept(new Clocks(writer), 0);
        return writer.toByteArray();
    }

    static long shortened(long asked) {
        if (asked < SHORTEST || asked > LONGEST) return asked;
        String waiter = Integer.toString(System.identityHashCode(Thread.currentThread()));
        if (!Control.ask("wait", Long.toString(asked / 1000), waiter, false)) return asked;
        SKIPPED[0] += asked - SHORTENED_TO;
        SKIPPED[1] += asked - SHORTENED_TO;
        return SHORTENED_TO;
    }

    /** After each test, since peers may check it. */
    static void putDateBack() {
        SKIPPED[1] = 0;
    }

    @Override
    public MethodVisitor visitMethod(int access, String name, String descriptor, String generics, String[] thrown) {
        boolean isNow = name.equals("currentInstant") && descriptor.equals("()Ljava/time/Instant;");
        return new MethodVisitor(ASM9, super.visitMethod(access, name, descriptor, generics, thrown)) {
            @Override
            public void visitMethodInsn(int opcode, String owner, String called, String type, boolean isInterface) {
                switch (isNow ? "" : owner + "." + called) {
                    case "java/lang/Thread.sleep", "java/lang/System.nanoTime", "java/lang/System.currentTimeMillis" ->
                        callBridge(called, type);
                    case "java/util/concurrent/TimeUnit.sleep" -> callBridge(called, "(Ljava/util/concurrent/TimeUnit;J)V");
                    default -> super.visitMethodInsn(opcode, owner, called, type, isInterface);
                }
            }

            @Override
            public void visitInsn(int opcode) {
                if (isNow && opcode == ARETURN) callBridge("later", "(Ljava/time/Instant;)Ljava/time/Instant;");
                super.visitInsn(opcode);
            }

            private void callBridge(String method, String type) {
                super.visitMethodInsn(INVOKESTATIC, Patcher.BRIDGE, method, type, false);
            }
        };
    }
}
