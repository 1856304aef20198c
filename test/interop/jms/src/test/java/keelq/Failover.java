package keelq;

/** The failover URLs that docs/guides/jms.md gives. */
final class Failover {
    private static final String TIMEOUTS = "failover.nested.amqp.idleTimeout=4000"
            + "&failover.nested.transport.connectTimeout=2000&jms.connectTimeout=2000&jms.closeTimeout=1000"
            + "&failover.maxReconnectDelay=200";

    private Failover() {}

    /** Finds the active member among URLs that commas separate, and fails when it loses it. */
    static String finding(String urls) {
        return "failover:(" + urls + ")?" + TIMEOUTS + "&failover.startupMaxReconnectAttempts=300&failover.maxReconnectAttempts=0";
    }

    /** Also follows each takeover by itself. */
    static String following(String urls) {
        return "failover:(" + urls + ")?" + TIMEOUTS + "&jms.requestTimeout=10000&jms.prefetchPolicy.all=0";
    }
}
