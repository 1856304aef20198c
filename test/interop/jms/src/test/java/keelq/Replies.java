package keelq;

import jakarta.jms.Connection;
import jakarta.jms.Message;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * Sends requests to FAR at the first URL, and serves them from IN at the second, as a server does that knows
 * of no other queue manager. It prints each reply.
 */
final class Replies {
    private static final long WAIT = 30_000;

    private Replies() {}

    public static void main(String[] urls) throws Exception {
        try (Connection near = new JmsConnectionFactory(urls[0]).createConnection();
                Connection far = new JmsConnectionFactory(urls[1]).createConnection()) {
            near.start();
            far.start();
            Session client = near.createSession(Session.AUTO_ACKNOWLEDGE);
            Session server = far.createSession(Session.SESSION_TRANSACTED);
            var requests = server.createConsumer(server.createQueue("IN"));
            for (Queue replyTo : new Queue[] {client.createTemporaryQueue(), client.createQueue("REPLIES")}) {
                var replies = client.createConsumer(replyTo);
                for (String way : new String[] {"named", "anonymous"}) {
                    Message request = client.createTextMessage(way);
                    request.setJMSReplyTo(replyTo);
                    client.createProducer(client.createQueue("FAR")).send(request);

                    Message got = requests.receive(WAIT);
                    Message reply = server.createTextMessage(got.getBody(String.class));
                    reply.setJMSCorrelationID(got.getJMSMessageID());
                    if (way.equals("named")) {
                        server.createProducer(got.getJMSReplyTo()).send(reply);
                    } else {
                        server.createProducer(null).send(got.getJMSReplyTo(), reply);
                    }
                    server.commit();

                    Message answer = replies.receive(WAIT);
                    boolean matches = request.getJMSMessageID().equals(answer.getJMSCorrelationID());
                    System.out.println(answer.getBody(String.class) + " " + matches);
                }
            }
        }
    }
}
