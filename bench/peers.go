package main

import (
	"context"
	_ "embed"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/keelq/keelq/internal/bench"
)

// peer is a broker in one configuration.
type peer struct {
	name     string
	software *software
	jvm      bool
	start    func(context.Context, *server) error
	dial     func(ctx context.Context, address string) (bench.Broker, error)
}

var keelqPeer = peer{name: "keelq", start: startKeelq, dial: dialAMQP(nil)}

var otherPeers = []peer{
	{name: "rabbitmq", software: rabbitSoftware, start: startRabbit, dial: dialAMQP(url.UserPassword("guest", "guest"))},
	{name: "artemis", software: artemisSoftware, jvm: true, start: startArtemis, dial: dialAMQP(nil)},
	{name: "nats-sync", software: natsSoftware, start: startNATS("sync_interval: always"), dial: dialNATS},
	{name: "nats-default", software: natsSoftware, start: startNATS(""), dial: dialNATS},
}

func dialAMQP(user *url.Userinfo) func(context.Context, string) (bench.Broker, error) {
	return func(ctx context.Context, address string) (bench.Broker, error) {
		return bench.DialAMQP(ctx, &url.URL{Scheme: "amqp", User: user, Host: address})
	}
}

func startKeelq(ctx context.Context, s *server) error {
	version, err := exec.CommandContext(ctx, s.keelq, "--version").Output()
	if err != nil {
		return fmt.Errorf("%w; run make build", err)
	}
	s.note = strings.TrimSpace(string(version)) + ", `keelq run` at its defaults"
	return s.spawn(nil, s.keelq, "run", "--home", s.dir, "--amqp", s.address(), "--http", loopback+":0")
}

func startNATS(setting string) func(context.Context, *server) error {
	return func(_ context.Context, s *server) error {
		s.note = "NATS " + natsVersion + ", a work-queue stream in files"
		if setting != "" {
			s.note += ", `" + setting + "`"
		}
		config := fmt.Sprintf("listen: %q\njetstream {\nstore_dir: %q\n%s\n}\n", s.address(), s.dir, setting)
		if err := os.WriteFile(filepath.Join(s.dir, "nats.conf"), []byte(config), 0o600); err != nil {
			return err
		}
		return s.spawn(nil, filepath.Join(s.installed, "nats-server"), "--config", "nats.conf")
	}
}

func startRabbit(_ context.Context, s *server) error {
	const node = "bench@localhost"
	s.note = "RabbitMQ " + rabbitVersion + ", a quorum queue on one node"
	epmdPort, err := freePort()
	if err != nil {
		return err
	}
	config := filepath.Join(s.dir, "rabbitmq.conf")
	if err := os.WriteFile(config, []byte("listeners.tcp.1 = "+s.address()+"\n"), 0o600); err != nil {
		return err
	}
	bin := filepath.Join(s.installed, "bin")
	env := []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"),
		// These reach the short-lived nodes that RabbitMQ starts, too.
		"ERL_EPMD_ADDRESS=" + loopback,
		"ERL_EPMD_PORT=" + epmdPort,
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
		// With this the script becomes the broker, and does not fork it.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_NODENAME=" + node,
		"RABBITMQ_CONFIG_FILE=" + config,
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(s.dir, "rabbitmq-env.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(s.dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(s.dir, "enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(s.dir, "data"),
		"RABBITMQ_LOG_BASE=" + s.dir,
		"RABBITMQ_LOGS=-",
	}
	// An epmd that Erlang started would be a daemon, and outlive us.
	if err := s.spawn(env, filepath.Join(bin, "epmd")); err != nil {
		return err
	}
	// Given -sname, RabbitMQ skips a probe that listens on every interface.
	return s.spawn(env, filepath.Join(s.installed, "lib/rabbitmq/sbin/rabbitmq-server"), "-noinput", "-sname", node)
}

//go:embed artemis/Peer.java
var artemisMain []byte

func startArtemis(_ context.Context, s *server) error {
	if err := os.WriteFile(filepath.Join(s.dir, "Peer.java"), artemisMain, 0o600); err != nil {
		return err
	}
	jars := filepath.Join(s.installed, "*")
	s.note = fmt.Sprintf("Artemis %s, syncs on, buffer timeout %s", artemisVersion, s.syncTime.Round(time.Microsecond))
	return s.spawn(nil, "java", "-Xms512M", "-Xmx2G", "-XX:+UseG1GC", "-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.log.org.apache.activemq.audit=off",
		"-cp", jars, "Peer.java", s.address(), strconv.FormatInt(s.syncTime.Nanoseconds(), 10))
}
