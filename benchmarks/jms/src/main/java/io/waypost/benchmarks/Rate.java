package io.waypost.benchmarks;

import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.jms.JmsConnectionFactory;

/** One sender and one listener, with Qpid JMS's defaults. Arguments: URL QUEUE WARM-UP-SECONDS SECONDS. */
public final class Rate {
    private final Random random = new Random();
    private final Semaphore arrivals = new Semaphore(0);
    private long sent;
    private long received;

    private Rate() {
    }

    public static void main(String[] arguments) throws JMSException, InterruptedException {
        JmsConnectionFactory factory = new JmsConnectionFactory(arguments[0]);
        Rate rate = new Rate();
        try (Connection sending = factory.createConnection(); Connection receiving = factory.createConnection()) {
            Session listening = receiving.createSession();
            listening.createConsumer(listening.createQueue(arguments[1])).setMessageListener(rate::onMessage);
            receiving.start();
            Session session = sending.createSession();
            MessageProducer producer = session.createProducer(session.createQueue(arguments[1]));

            rate.sendFor(Double.parseDouble(arguments[2]), session, producer);
            long start = System.nanoTime();
            int measured = rate.sendFor(Double.parseDouble(arguments[3]), session, producer);
            long perSecond = Math.round(measured * 1e9 / (System.nanoTime() - start));
            System.out.println("{\"rate\": " + perSecond + ", \"messages\": " + rate.sent + "}");
        }
    }

    /** Returns how many it sent, once they have all arrived in order. */
    private int sendFor(double seconds, Session session, MessageProducer producer)
            throws JMSException, InterruptedException {
        byte[] body = new byte[512 - Long.BYTES];
        long end = System.nanoTime() + (long) (seconds * 1e9);
        int count = 0;
        for (; System.nanoTime() - end < 0; count++) {
            random.nextBytes(body);
            BytesMessage message = session.createBytesMessage();
            message.writeLong(sent++);
            message.writeBytes(body);
            producer.send(message);
        }
        if (!arrivals.tryAcquire(count, 30, TimeUnit.SECONDS)) {
            throw new IllegalStateException("a message was lost, doubled or overtaken");
        }
        return count;
    }

    private void onMessage(Message message) {
        try {
            if (((BytesMessage) message).readLong() == received++) {
                arrivals.release();
            }
        } catch (JMSException e) {
            throw new IllegalStateException(e);
        }
    }
}
