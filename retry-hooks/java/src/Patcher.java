package retryscope;

import java.io.IOException;
import java.io.InputStream;
import java.lang.invoke.MethodHandles;
import java.util.List;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/** Adds a call to the bridge at each {@link Point}. It adds no member and no branch, so other agents can patch too. */
final class Patcher extends ClassVisitor implements Opcodes {
    // If this fails then so does every use of the class, and nothing is patched.
    static {
        try (InputStream input = Patcher.class.getClassLoader().getResourceAsStream("java.lang.RetryscopeBridge")) {
            Reflection.open(Object.class);
            var lookup = MethodHandles.privateLookupIn(Object.class, MethodHandles.lookup());
            lookup.defineClass(input.readAllBytes()).getField("points").set(null, List.of(Point.values()));
        } catch (IOException | ReflectiveOperationException failure) {
            throw new IllegalStateException(failure);
        }
    }

    private final String owner;

    private Patcher(String owner, ClassWriter writer) {
        super(ASM9, writer);
        this.owner = owner;
    }

    static byte[] patch(String owner, byte[] bytes) {
        var reader = new ClassReader(bytes);
        var writer = new ClassWriter(reader, 0);
        reader.accept(new Patcher(owner, writer), 0);
        return writer.toByteArray();
    }

    @Override
    public MethodVisitor visitMethod(int access, String name, String descriptor, String generics, String[] thrown) {
        MethodVisitor writer = super.visitMethod(access, name, descriptor, generics, thrown);
        String signature = ((access & ACC_STATIC) == 0 ? "" : "static ") + name + descriptor;
        for (Point point : Point.values()) {
            if (point.owner.equals(owner) && signature.startsWith(point.signature)) return new Method(point, writer);
        }
        return writer;
    }

    private static final class Method extends MethodVisitor {
        private final Point point;

        Method(Point point, MethodVisitor writer) {
            super(ASM9, writer);
            this.point = point;
        }

        @Override
        public void visitCode() {
            super.visitCode();
            if (!point.atReturn()) callBridge(NOP);
        }

        @Override
        public void visitInsn(int opcode) {
            if (point.atReturn() && opcode >= IRETURN && opcode <= RETURN) callBridge(opcode);
            super.visitInsn(opcode);
        }

        @Override
        public void visitMaxs(int stack, int locals) {
            super.visitMaxs(stack + 3, locals);
        }

        private void callBridge(int before) {
            if (before == IRETURN || before == LRETURN) {
                mv.visitInsn(before == IRETURN ? DUP : DUP2);
                if (before == IRETURN) mv.visitInsn(I2L);
                mv.visitMethodInsn(INVOKESTATIC, "java/lang/Long", "valueOf", "(J)Ljava/lang/Long;", false);
            } else {
                mv.visitVarInsn(ALOAD, 0);
            }
            mv.visitVarInsn(ALOAD, point.local);
            mv.visitIntInsn(BIPUSH, point.ordinal());
            String descriptor = "(Ljava/lang/Object;Ljava/lang/Object;I)V";
            mv.visitMethodInsn(INVOKESTATIC, "java/lang/RetryscopeBridge", "reached", descriptor, false);
        }
    }
}
