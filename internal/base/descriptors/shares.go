// Package descriptors divides the process's limit on open files, so that clients can
// never take those that storage, the other members and the operator need.
package descriptors

const (
	unlimited = 1 << 30
	// fixedUse covers the log, the manifests, the error log, the files that a checkpoint,
	// a backup or the archiver has in hand, and the runtime's own.
	fixedUse  = 64
	mirrorUse = 24
	// memberSockets covers the lanes and streams to and from six other members.
	memberSockets = 40
	maxQueueFiles = 256
)

// Kind is a kind of client. Each has a few descriptors that no other kind can take.
type Kind int

// The kinds of client.
const (
	AMQP Kind = iota
	HTTP
	Command // keelq's own, on the control socket
	kinds
)

// shares is how one limit is divided.
type shares struct {
	limit, queueFiles int
	// Each kind has `few` descriptors of its own, and as many for telling clients that
	// there is no room. So many connections of members may be in their handshake.
	few int
	// shared is what is left for clients of any kind.
	shared int
}

func divide(limit int, member bool) shares {
	s := shares{limit: limit, queueFiles: min(max(limit/8, 1), maxQueueFiles), few: min(max(limit/64, 2), 128)}
	kept := fixedUse + s.queueFiles + 2*int(kinds)*s.few
	if member {
		kept += memberSockets + 2*s.few // a handshake opens a second one to ask the kernel
	}
	s.shared = max(limit-kept, 0)
	return s
}

// QueueFiles is how many queue files may be kept open.
func QueueFiles() int { return divide(processLimit(), false).queueFiles }

// MemberHandshakes is how many connections to the port for members may be in their handshake.
func MemberHandshakes() int { return divide(processLimit(), true).few }
