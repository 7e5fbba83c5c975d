import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** {@code Traffic produce|consume ADDRESS TOPIC COUNT}: Kafka's own client. It prints its records a second. */
public final class Traffic {
    private Traffic() {}

    public static void main(String[] arguments) {
        String address = arguments[1];
        String topic = arguments[2];
        int count = Integer.parseInt(arguments[3]);
        long nanos = arguments[0].equals("produce") ? produce(address, topic, count) : consume(address, topic, count);
        System.out.println("rate " + count * 1e9 / nanos);
    }

    /** With the client's defaults, but for three retries. */
    private static long produce(String address, String topic, int count) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "retries", 3);
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            producer.partitionsFor(topic);
            long began = System.nanoTime();
            for (int sent = 0; sent < count; sent++) {
                producer.send(new ProducerRecord<>(topic, new byte[100]));
            }
            producer.flush();
            return System.nanoTime() - began;
        }
    }

    private static long consume(String address, String topic, int count) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "group.id", "g" + System.nanoTime(), "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            int taken = 0;
            while (taken == 0) {
                taken = consumer.poll(Duration.ofMillis(100)).count();
            }
            long began = System.nanoTime();
            while (taken < count) {
                taken += consumer.poll(Duration.ofMillis(100)).count();
            }
            return System.nanoTime() - began;
        }
    }
}
