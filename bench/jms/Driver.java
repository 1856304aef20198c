import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.stream.LongStream;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Runs transacted request and reply, once for each line of its input:
 *
 * <pre>host:port queue requesters bytes nanoseconds</pre>
 *
 * It prints "started" and "stopped" around the timed part, and waits for a line after each. Then it prints "result" with
 * JSON, or "failed" with the reason. Qpid JMS is at its defaults, so messages are persistent.
 */
public class Driver {
    private static final long STALL_MILLIS = 30_000;
    private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in));
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private final JmsConnectionFactory factory;
    private final String requestQueue;
    private final int clients;
    private final int size;
    private final long nanos;
    private final List<Connection> connections = new ArrayList<>();
    /** Has a permit for each transaction that a responder has committed. */
    private final Semaphore answered = new Semaphore(0);
    private volatile boolean closing;

    private Driver(String[] words) {
        factory = new JmsConnectionFactory("amqp://" + words[0]);
        requestQueue = words[1];
        clients = Integer.parseInt(words[2]);
        size = Integer.parseInt(words[3]);
        nanos = Long.parseLong(words[4]);
    }

    public static void main(String[] args) throws Exception {
        for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
            try {
                System.out.println("result " + new Driver(line.split(" ")).run());
            } catch (Exception e) {
                System.out.println("failed " + e.toString().replace('\n', ' '));
            }
        }
        System.exit(0);
    }

    private String run() throws Exception {
        try {
            String result = measure();
            disconnect();
            checkNothingIsLeft();
            return result;
        } finally {
            disconnect();
        }
    }

    private String measure() throws Exception {
        List<Callable<long[]>> requesters = new ArrayList<>();
        for (int i = 0; i < clients; i++) {
            THREADS.execute(responder());
            requesters.add(requester(replyQueue(i)));
        }
        System.out.println("started");
        INPUT.readLine();
        long start = System.nanoTime();
        List<Future<long[]>> finished = THREADS.invokeAll(requesters, nanos / 1_000_000 + 2 * STALL_MILLIS, TimeUnit.MILLISECONDS);
        double seconds = (System.nanoTime() - start) / 1e9;
        System.out.println("stopped");
        INPUT.readLine();

        LongStream.Builder all = LongStream.builder();
        for (Future<long[]> requester : finished) {
            if (requester.isCancelled()) {
                throw new JMSException("a commit has had no answer; see the broker's log");
            }
            Arrays.stream(requester.get()).forEach(all);
        }
        long[] times = all.build().sorted().toArray();
        int count = times.length;
        if (!answered.tryAcquire(count, STALL_MILLIS, TimeUnit.MILLISECONDS) || answered.availablePermits() > 0) {
            throw new JMSException("the responders did not commit each of " + count + " requests once; see the broker's log");
        }
        return "{\"count\":%s,\"seconds\":%s,\"perSecond\":%s,\"p50Seconds\":%s,\"p99Seconds\":%s}"
            .formatted(count, seconds, count / seconds, times[count / 2] / 1e9, times[(int) (count * 0.99)] / 1e9);
    }

    private String replyQueue(int requester) {
        return requestQueue + "_" + requester;
    }

    private Session connect() throws JMSException {
        Connection connection = factory.createConnection();
        connections.add(connection);
        connection.start();
        return connection.createSession(Session.SESSION_TRANSACTED);
    }

    private void disconnect() throws JMSException {
        closing = true;
        while (!connections.isEmpty()) {
            connections.remove(0).close();
        }
    }

    /** Commits a request, and then the receipt of its reply. Returns the nanoseconds that each pair took. */
    private Callable<long[]> requester(String replyQueue) throws JMSException {
        Session session = connect();
        var replyTo = session.createQueue(replyQueue);
        MessageConsumer replies = session.createConsumer(replyTo);
        MessageProducer requests = session.createProducer(session.createQueue(requestQueue));
        byte[] body = new byte[size];
        ThreadLocalRandom.current().nextBytes(body);
        return () -> {
            LongStream.Builder times = LongStream.builder();
            long now = System.nanoTime();
            for (long number = 0, end = now + nanos; number == 0 || now < end; number++) {
                long sent = now;
                ByteBuffer.wrap(body).putLong(number);
                BytesMessage request = session.createBytesMessage();
                request.writeBytes(body);
                request.setJMSReplyTo(replyTo);
                requests.send(request);
                session.commit();
                Message reply = replies.receive(STALL_MILLIS);
                if (reply == null || !Arrays.equals(body, reply.getBody(byte[].class))) {
                    String fault = reply == null ? "has not arrived" : "is damaged, or an earlier one arrived twice";
                    throw new JMSException("reply " + number + " on " + replyQueue + " " + fault + "; see the broker's log");
                }
                session.commit();
                now = System.nanoTime();
                times.add(now - sent);
            }
            return times.build().toArray();
        };
    }

    /** Gets a request and sends its body back in one transaction, until its connection is closed. */
    private Runnable responder() throws JMSException {
        Session session = connect();
        MessageConsumer requests = session.createConsumer(session.createQueue(requestQueue));
        MessageProducer replies = session.createProducer(null);
        return () -> {
            try {
                for (Message request = requests.receive(); request != null; request = requests.receive()) {
                    BytesMessage reply = session.createBytesMessage();
                    reply.writeBytes(request.getBody(byte[].class));
                    reply.setJMSCorrelationID(request.getJMSMessageID());
                    replies.send(request.getJMSReplyTo(), reply);
                    session.commit();
                    answered.release();
                }
            } catch (JMSException e) {
                if (!closing) { // the run fails for the request that this leaves unanswered
                    System.err.println("A responder has ended: " + e);
                }
            }
        };
    }

    private void checkNothingIsLeft() throws JMSException {
        Session session = connect();
        for (int i = 0; i <= clients; i++) {
            String queue = i < clients ? replyQueue(i) : requestQueue;
            if (session.createConsumer(session.createQueue(queue)).receiveNoWait() != null) {
                throw new JMSException("a message on " + queue + " arrived twice; see the broker's log");
            }
        }
    }
}
