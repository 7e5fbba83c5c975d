package retryscope;

import java.io.IOException;
import java.io.InputStream;
import java.lang.invoke.MethodHandles;
import java.util.Collection;
import java.util.List;
import java.util.function.LongUnaryOperator;
import java.util.function.UnaryOperator;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;
import org.objectweb.asm.Type;

/** Adds a call to the bridge at each {@link Point}. It adds no member and no branch, so other agents can patch too. */
final class Patcher extends ClassVisitor implements Opcodes {
    static final String BRIDGE = "java/lang/RetryscopeBridge";

    // If this fails then so does every use of the class, and nothing is patched.
    static {
        try (InputStream input = Patcher.class.getClassLoader().getResourceAsStream("java.lang.RetryscopeBridge")) {
            Reflection.open(Object.class);
            var lookup = MethodHandles.privateLookupIn(Object.class, MethodHandles.lookup());
            Class<?> bridge = lookup.defineClass(input.readAllBytes());
            bridge.getField("points").set(null, List.of(Point.values()));
            if (Clocks.IS_ON) {
                bridge.getField("shortener").set(null, (LongUnaryOperator) Clocks::shortened);
                bridge.getField("skipped").set(null, Clocks.SKIPPED);
            }
            if (Authority.FILE != null) {
                bridge.getField("authorities").set(null, (UnaryOperator<Collection<Object>>) Authority::addTo);
            }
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
            if (point.isOn() && point.owner.equals(owner) && signature.startsWith(point.signature)) {
                writer = new Method(point, descriptor, writer);
            }
        }
        return writer;
    }

    private static final class Method extends MethodVisitor {
        private final Point point;
        private final String descriptor;

        Method(Point point, String descriptor, MethodVisitor writer) {
            super(ASM9, writer);
            this.point = point;
            this.descriptor = descriptor;
        }

        @Override
        public void visitCode() {
            super.visitCode();
            if (point == Point.TRUST_MANAGER) replaceAuthorities();
            else if (!point.atReturn()) callBridge(NOP);
        }

        @Override
        public void visitInsn(int opcode) {
            if (point.atReturn() && opcode >= IRETURN && opcode <= RETURN) callBridge(opcode);
            super.visitInsn(opcode);
        }

        @Override
        public void visitMaxs(int stack, int locals) {
            super.visitMaxs(stack + 5, locals);
        }

        private void replaceAuthorities() {
            mv.visitVarInsn(ALOAD, point.local);
            mv.visitMethodInsn(INVOKESTATIC, BRIDGE, "trusted", "(Ljava/util/Collection;)Ljava/util/Collection;", false);
            mv.visitVarInsn(ASTORE, point.local);
        }

        private void callBridge(int before) {
            if (before == IRETURN || before == LRETURN) {
                mv.visitInsn(before == IRETURN ? DUP : DUP2);
                if (before == IRETURN) mv.visitInsn(I2L);
                mv.visitMethodInsn(INVOKESTATIC, "java/lang/Long", "valueOf", "(J)Ljava/lang/Long;", false);
            } else if (before == ARETURN) {
                mv.visitInsn(DUP);
            } else {
                mv.visitVarInsn(ALOAD, 0);
            }
            if (point.local == Point.ARGUMENTS) loadArguments();
            else mv.visitVarInsn(ALOAD, point.local);
            mv.visitIntInsn(BIPUSH, point.ordinal());
            String reached = "(Ljava/lang/Object;Ljava/lang/Object;I)V";
            mv.visitMethodInsn(INVOKESTATIC, BRIDGE, "reached", reached, false);
        }

        private void loadArguments() {
            Type[] types = Type.getArgumentTypes(descriptor);
            mv.visitIntInsn(BIPUSH, types.length + 1);
            mv.visitTypeInsn(ANEWARRAY, "java/lang/Object");
            for (int local = 0; local <= types.length; local++) {
                boolean isInt = local > 0 && types[local - 1].getSort() == Type.INT;
                mv.visitInsn(DUP);
                mv.visitIntInsn(BIPUSH, local);
                mv.visitVarInsn(isInt ? ILOAD : ALOAD, local);
                if (isInt) mv.visitMethodInsn(INVOKESTATIC, "java/lang/Integer", "valueOf", "(I)Ljava/lang/Integer;", false);
                mv.visitInsn(AASTORE);
            }
        }
    }
}
