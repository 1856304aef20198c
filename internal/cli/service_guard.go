package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/keelq/keelq/internal/daemon/service"
)

const serviceGuardName = "service-guard"

// serviceGuardCommand is for the daemon alone.
func serviceGuardCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: serviceGuardName + " LOCK", Short: "End a queue manager's services if its process dies", Hidden: true, Args: cobra.ExactArgs(1),
		Example: "  keelq " + serviceGuardName + " /var/lib/keelq/qmgrs/QM1/run/services.lock   # run by the queue manager itself",
		Run:     func(_ *cobra.Command, args []string) { service.Guard(args[0], a.stdin, a.stdout) },
	}
}

func serviceGuard() []string {
	self, _ := os.Executable() // without it, no service starts
	return []string{self, serviceGuardName}
}
