package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	rabbitVersion  = "4.2.5"
	natsVersion    = "2.15.3"
	artemisVersion = "2.57.0"
	qpidVersion    = "2.10.0"
)

//go:embed artemis/pom.xml
var artemisPOM []byte

//go:embed jms/pom.xml
var qpidPOM []byte

// software is one pinned release, and the way to get it.
type software struct {
	folder string
	tool   string
	advice string // for when the tool is missing
	// fetch completes the tool's command.
	fetch func(cmd *exec.Cmd, dir string) error
}

var rabbitSoftware = &software{
	folder: "rabbitmq-" + rabbitVersion,
	tool:   "micromamba",
	advice: "install it as https://mamba.readthedocs.io describes, and run this again; it fetches RabbitMQ and Erlang from conda-forge",
	fetch: func(cmd *exec.Cmd, dir string) error {
		cmd.Args = append(cmd.Args, "create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge", "rabbitmq-server="+rabbitVersion)
		return nil
	},
}

var natsSoftware = &software{
	folder: "nats-" + natsVersion,
	tool:   "go",
	advice: "install Go",
	fetch: func(cmd *exec.Cmd, dir string) error {
		cmd.Args = append(cmd.Args, "install", "github.com/nats-io/nats-server/v2@v"+natsVersion)
		cmd.Env = append(os.Environ(), "GOBIN="+dir)
		return nil
	},
}

var artemisSoftware, qpidSoftware = fromMaven("artemis", artemisVersion, artemisPOM), fromMaven("qpid-jms", qpidVersion, qpidPOM)

// fromMaven is the jars that a project depends on.
func fromMaven(name, version string, project []byte) *software {
	return &software{
		folder: name + "-" + version,
		tool:   "mvn",
		advice: "install Maven and a JDK, 17 or later, and run this again",
		fetch: func(cmd *exec.Cmd, dir string) error {
			pom := filepath.Join(dir, "pom.xml")
			cmd.Args = append(cmd.Args, "--batch-mode", "--quiet", "--file", pom, "-Dpinned.version="+version, "-DoutputDirectory="+dir,
				"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
			if err := os.Mkdir(dir, 0o755); err != nil {
				return err
			}
			return os.WriteFile(pom, project, 0o644)
		},
	}
}

// install returns the software's folder. It starts again after an unfinished attempt.
func (s *software) install(ctx context.Context, cache string) (string, error) {
	if s == nil {
		return "", nil
	}
	dir := filepath.Join(cache, s.folder)
	marker := filepath.Join(dir, "installed")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if _, err := exec.LookPath(s.tool); err != nil {
		return "", fmt.Errorf("%s is not on the PATH; %s", s.tool, s.advice)
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	cmd := exec.CommandContext(ctx, s.tool)
	if err := s.fetch(cmd, dir); err != nil {
		return "", err
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		log.Print(lastLines(output))
		return "", fmt.Errorf("%s could not fetch %s: %w", s.tool, s.folder, err)
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}
