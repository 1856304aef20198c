package cli

import (
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// Version is set by a release build, with -ldflags -X.
var Version string

// version falls back on what the Go toolchain stamped from the repository.
func version() string {
	if Version != "" {
		return Version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "devel"
}

func versionCommand(a *app) *cobra.Command {
	return a.newCommand(&cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  keelq version --json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return a.report(v, "keelq %s (%s, %s)", v.Version, v.Go, v.Platform)
		},
	})
}
