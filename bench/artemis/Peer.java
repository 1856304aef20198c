import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;

/**
 * Runs Artemis in the working folder. Arguments: host:port, the disk's sync time in nanoseconds, the journal's type, and
 * whether to keep large messages in the journal rather than in a file each.
 */
public class Peer {
    public static void main(String[] args) throws Exception {
        // `artemis create` also sets this from the disk. The default, for NIO, allows 300 syncs a second.
        int bufferTimeout = Integer.parseInt(args[1]);
        boolean journalLarge = Boolean.parseBoolean(args[3]);
        var config = new ConfigurationImpl();
        config.setSecurityEnabled(false)
            .setJMXManagementEnabled(false)
            .setPersistenceEnabled(true)
            .setJournalType(JournalType.valueOf(args[2])) // ASYNCIO falls back to NIO
            .setJournalDatasync(true)
            .setJournalSyncNonTransactional(true)
            .setJournalSyncTransactional(true)
            .setJournalBufferTimeout_AIO(bufferTimeout)
            .setJournalBufferTimeout_NIO(bufferTimeout)
            .setJournalPoolFiles(10)
            .setMaxDiskUsage(-1)
            .addAcceptorConfiguration("amqp", "tcp://" + args[0]
                + "?protocols=AMQP;useEpoll=true;amqpCredits=1000;amqpLowCredits=300"
                + ";tcpSendBufferSize=1048576;tcpReceiveBufferSize=1048576"
                + (journalLarge ? ";amqpMinLargeMessageSize=4194304" : ""));
        if (journalLarge) {
            config.setJournalBufferSize_AIO(8 << 20)
                .setJournalBufferSize_NIO(8 << 20)
                .setJournalFileSize(64 << 20)
                .setJournalMinFiles(10);
        }
        new EmbeddedActiveMQ().setConfiguration(config).start();
        System.out.println("For the report: " + config.getJournalType() + " journal");
        Thread.currentThread().join();
    }
}
