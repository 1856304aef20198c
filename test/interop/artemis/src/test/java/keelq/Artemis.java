package keelq;

import java.util.Set;
import org.apache.activemq.artemis.core.config.impl.ConfigurationImpl;
import org.apache.activemq.artemis.core.security.CheckType;
import org.apache.activemq.artemis.core.security.Role;
import org.apache.activemq.artemis.core.server.JournalType;
import org.apache.activemq.artemis.core.server.embedded.EmbeddedActiveMQ;
import org.apache.activemq.artemis.core.settings.impl.AddressFullMessagePolicy;
import org.apache.activemq.artemis.core.settings.impl.AddressSettings;
import org.apache.activemq.artemis.spi.core.security.ActiveMQSecurityManager;

/**
 * Runs Artemis in the working folder, at the host:port given, for the user "old" with the password "secret". It drops a
 * message at its second failed delivery, refuses more than five on SMALL, and will not make MISSING.
 */
final class Artemis implements ActiveMQSecurityManager {
    public static void main(String[] arguments) throws Exception {
        var config = new ConfigurationImpl();
        config.setJMXManagementEnabled(false)
            .setJournalType(JournalType.NIO)
            .setJournalFileSize(1 << 20)
            .setMaxDiskUsage(-1)
            .addAddressSetting("#", new AddressSettings().setMaxDeliveryAttempts(2).setAutoDeleteQueues(false))
            .addAddressSetting("SMALL", new AddressSettings().setMaxSizeMessages(5).setAddressFullMessagePolicy(AddressFullMessagePolicy.FAIL))
            .addAddressSetting("MISSING", new AddressSettings().setAutoCreateAddresses(false).setAutoCreateQueues(false))
            .addAcceptorConfiguration("all", "tcp://" + arguments[0] + "?protocols=AMQP,CORE");
        new EmbeddedActiveMQ().setConfiguration(config).setSecurityManager(new Artemis()).start();
        System.out.println("ready");
        Thread.currentThread().join();
    }

    @Override
    public boolean validateUser(String user, String password) {
        return "old".equals(user) && "secret".equals(password);
    }

    @Override
    public boolean validateUserAndRole(String user, String password, Set<Role> roles, CheckType check) {
        return validateUser(user, password);
    }
}
