package main

import (
	"archive/zip"
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/cli/bench"
)

// peer is a broker in one configuration.
type peer struct {
	name      string
	software  *software
	isKeelq   bool
	jvm       bool
	servesJMS bool // and durable subscriptions, over AMQP
	onlyLarge bool // it is tuned for large messages, and runs nothing else
	unsynced  bool // it confirms before the disk has the message
	start     func(context.Context, *server) error
	dial      func(ctx context.Context, address string) (bench.Broker, error)
}

func (p peer) runs(w workload) bool {
	if w.kind == jms || w.kind == fanOut {
		return p.servesJMS
	}
	return !p.onlyLarge || w.size == largeSize
}

const (
	otherKeelq  = "keelq-against"
	ceilingName = "ceiling"
)

func keelqPeer(name, program string, replicated bool) peer {
	start := startKeelq
	if replicated {
		start = startKeelqGroup
	}
	return peer{name: name, isKeelq: true, servesJMS: true, dial: dialAMQP, start: func(ctx context.Context, s *server) error { return start(ctx, s, program) }}
}

var otherPeers = []peer{
	{name: "rabbitmq", software: rabbitSoftware, start: startRabbit(1), dial: dialRabbit(1)},
	{name: "artemis", software: artemisSoftware, jvm: true, servesJMS: true, start: startArtemis("ASYNCIO", false), dial: dialAMQP},
	{name: "artemis-large", software: artemisSoftware, jvm: true, onlyLarge: true, start: startArtemis("ASYNCIO", true), dial: dialAMQP},
	{name: "artemis-nio", software: artemisSoftware, jvm: true, servesJMS: true, start: startArtemis("NIO", false), dial: dialAMQP},
	{name: "nats-sync", software: natsSoftware, start: startNATS("sync_interval: always"), dial: dialNATS},
	{name: "nats-default", software: natsSoftware, unsynced: true, start: startNATS(""), dial: dialNATS},
	{name: ceilingName, unsynced: true, start: startCeiling, dial: dialAMQP},
}

const groupSize = 3

var rabbitCluster = peer{name: "rabbitmq", software: rabbitSoftware, start: startRabbit(groupSize), dial: dialRabbit(groupSize)}

func dialAMQP(ctx context.Context, address string) (bench.Broker, error) {
	return bench.DialAMQP(ctx, &url.URL{Scheme: "amqp", Host: address})
}

func dialRabbit(replicas int) func(context.Context, string) (bench.Broker, error) {
	return func(ctx context.Context, address string) (bench.Broker, error) {
		b, err := bench.DialAMQP(ctx, &url.URL{Scheme: "amqp", User: url.UserPassword("guest", "guest"), Host: address})
		if err == nil {
			b.Replicas = replicas
		}
		return b, err
	}
}

func noteKeelq(ctx context.Context, s *server, program, configuration string) error {
	version, err := exec.CommandContext(ctx, program, "--version").Output()
	if err != nil {
		return fmt.Errorf("%w; run make build", err)
	}
	s.note = strings.TrimSpace(string(version)) + ", " + configuration
	return nil
}

func startKeelq(ctx context.Context, s *server, program string) error {
	if err := noteKeelq(ctx, s, program, "`keelq run` at its defaults"); err != nil {
		return err
	}
	return s.spawnMember(member{port: s.port}, nil, program, "run", "--home", s.dir, "--amqp", s.address(), "--http", loopback+":0")
}

func startKeelqGroup(ctx context.Context, s *server, program string) error {
	if err := noteKeelq(ctx, s, program, fmt.Sprintf("%d members at their defaults, with clients on the active one", groupSize)); err != nil {
		return err
	}
	ports, err := freePorts(3 * groupSize)
	if err != nil {
		return err
	}
	amqpPorts, httpPorts, peerPorts := ports, ports[groupSize:], ports[2*groupSize:]
	var nodes, peers []string
	for i := range groupSize {
		nodes = append(nodes, string(rune('a'+i)))
		peers = append(peers, nodes[i]+"="+loopback+":"+peerPorts[i])
	}
	for i, node := range nodes {
		http := loopback + ":" + httpPorts[i]
		if err := s.spawnMember(member{port: amqpPorts[i], readyURL: "http://" + http + "/readyz"}, nil, program, "run", "QM1", "--home", filepath.Join(s.dir, node),
			"--node", node, "--peers", strings.Join(peers, ","), "--amqp", loopback+":"+amqpPorts[i], "--http", http); err != nil {
			return err
		}
	}
	return nil
}

func startCeiling(_ context.Context, s *server) error {
	s.note = "An AMQP server that stores nothing"
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return s.spawnMember(member{port: s.port}, nil, self, ceilingCommand, s.address())
}

func startNATS(setting string) func(context.Context, *server) error {
	return func(_ context.Context, s *server) error {
		s.note = "NATS " + natsVersion + ", a work-queue stream in files"
		if setting != "" {
			s.note += ", `" + setting + "`"
		}
		config := fmt.Sprintf("listen: %q\nmax_payload: %d\njetstream {\nstore_dir: %q\n%s\n}\n", s.address(), 2*largeSize, s.dir, setting)
		if err := os.WriteFile(filepath.Join(s.dir, "nats.conf"), []byte(config), 0o600); err != nil {
			return err
		}
		return s.spawnMember(member{port: s.port}, nil, filepath.Join(s.installed, "nats-server"), "--config", "nats.conf")
	}
}

// startRabbit starts one node, or a cluster. Clients use the first, which then leads their queues.
func startRabbit(nodes int) func(context.Context, *server) error {
	return func(_ context.Context, s *server) error {
		s.note = "RabbitMQ " + rabbitVersion + ", a quorum queue on one node"
		ports, err := freePorts(nodes)
		if err != nil {
			return err
		}
		epmdPort := ports[0]
		ports[0] = s.port
		var names []string
		for i := range nodes {
			names = append(names, fmt.Sprintf("bench%d@localhost", i))
		}
		var cluster string
		if nodes > 1 {
			s.note = fmt.Sprintf("RabbitMQ %s, a quorum queue on %d nodes, with clients on its leader", rabbitVersion, nodes)
			cluster = "cluster_formation.peer_discovery_backend = classic_config\n"
			for i, name := range names {
				cluster += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i+1, name)
			}
		}
		// Nodes that start together would each make a cookie.
		if err := os.WriteFile(filepath.Join(s.dir, ".erlang.cookie"), []byte(rand.Text()), 0o400); err != nil {
			return err
		}
		bin := filepath.Join(s.installed, "bin")
		env := []string{
			"PATH=" + bin + ":" + os.Getenv("PATH"),
			// These reach the short-lived nodes that RabbitMQ starts, too.
			"ERL_EPMD_ADDRESS=" + loopback,
			"ERL_EPMD_PORT=" + epmdPort,
			"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		}
		// An epmd that Erlang started would be a daemon, and outlive us.
		if err := s.spawn(env, filepath.Join(bin, "epmd")); err != nil {
			return err
		}
		for i, name := range names {
			if err := startRabbitNode(s, env, name, ports[i], cluster); err != nil {
				return err
			}
		}
		return nil
	}
}

func startRabbitNode(s *server, env []string, node, port, cluster string) error {
	dir := filepath.Join(s.dir, node)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	config := filepath.Join(dir, "rabbitmq.conf")
	if err := os.WriteFile(config, []byte("listeners.tcp.1 = "+loopback+":"+port+"\n"+cluster), 0o600); err != nil {
		return err
	}
	env = append(slices.Clone(env),
		// With this the script becomes the broker, and does not fork it.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_NODENAME="+node,
		"RABBITMQ_CONFIG_FILE="+config,
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(dir, "rabbitmq-env.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+filepath.Join(dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE="+filepath.Join(dir, "data"),
		"RABBITMQ_LOG_BASE="+dir,
		"RABBITMQ_LOGS=-",
	)
	// Given -sname, RabbitMQ skips a probe that listens on every interface.
	return s.spawnMember(member{port: port}, env, filepath.Join(s.installed, "lib/rabbitmq/sbin/rabbitmq-server"), "-noinput", "-sname", node)
}

//go:embed artemis/Peer.java
var artemisMain []byte

func startArtemis(journal string, journalLarge bool) func(context.Context, *server) error {
	return func(_ context.Context, s *server) error {
		if err := os.WriteFile(filepath.Join(s.dir, "Peer.java"), artemisMain, 0o600); err != nil {
			return err
		}
		if err := unpackArtemisAIO(s); err != nil {
			return err
		}
		s.note = fmt.Sprintf("Artemis %s, syncs on, buffer timeout %s", artemisVersion, s.syncTime.Round(time.Microsecond))
		if journalLarge {
			s.note += ", large messages in the journal"
		}
		return s.spawnMember(member{port: s.port}, nil, "java", "-Xms512M", "-Xmx2G", "-XX:+UseG1GC", "-Djava.net.preferIPv4Stack=true",
			"-Djava.library.path="+s.dir, "-Dorg.slf4j.simpleLogger.log.org.apache.activemq.audit=off",
			"-cp", filepath.Join(s.installed, "*"), "Peer.java", s.address(), strconv.FormatInt(s.syncTime.Nanoseconds(), 10), journal, strconv.FormatBool(journalLarge))
	}
}

// unpackArtemisAIO takes the bridge to libaio out of its jar, where Java does not look for it.
func unpackArtemisAIO(s *server) error {
	const library = "libartemis-native-64.so"
	jars, err := fs.Glob(os.DirFS(s.installed), "activemq-artemis-native-*.jar")
	if len(jars) == 0 || runtime.GOARCH != "amd64" {
		return err // the report will say NIO
	}
	jar, err := zip.OpenReader(filepath.Join(s.installed, jars[0]))
	if err != nil {
		return err
	}
	defer jar.Close()
	code, err := fs.ReadFile(jar, "lib/linux-x86_64/"+library)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(s.dir, library), code, 0o700)
}
