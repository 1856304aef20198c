package transport

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	errNoSocket = errors.New("there is no such socket")
	// errHungUp is for a socket that no process has open. The kernel calls that root's, whoever made it.
	errHungUp = errors.New("the other end has hung up")
)

// socketOwner returns the user id of the TCP socket that is at local and connected to remote.
func socketOwner(local, remote netip.AddrPort) (uid uint32, err error) {
	if uid, err = ownerByNetlink(local, remote); !errors.As(err, new(unix.Errno)) {
		return uid, err
	}
	// Netlink is shut to a confined service, and a kernel without its module for TCP finds nothing.
	// The tables take time for each socket of the machine, and can skip one while others close.
	for range 3 {
		if uid, err = ownerByTables(local, remote); !errors.Is(err, errNoSocket) {
			break
		}
	}
	return uid, err
}

// These are the structures of sock_diag(7).
type (
	diagSocket struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                [2]uint32
	}
	diagRequest struct {
		Header                 unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		Socket                 diagSocket
	}
	diagAnswer struct {
		Header         unix.NlMsghdr
		_, State, _, _ uint8
		Socket         diagSocket
		_, _, _        uint32
		UID, Inode     uint32
	}
)

// ownerByNetlink gives a unix.Errno if the kernel has told it nothing.
func ownerByNetlink(local, remote netip.AddrPort) (uid uint32, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	const anyCookie = ^uint32(0)
	q := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, Socket: diagSocket{Cookie: [2]uint32{anyCookie, anyCookie}}}
	q.Header = unix.NlMsghdr{Len: uint32(binary.Size(q)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if local.Addr().Is4() {
		q.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(q.Socket.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(q.Socket.RemotePort[:], remote.Port())
	copy(q.Socket.Local[:], local.Addr().AsSlice())
	copy(q.Socket.Remote[:], remote.Addr().AsSlice())
	request, _ := binary.Append(nil, binary.NativeEndian, q) // its size is fixed
	// Once it is connected to the kernel, nobody else can answer.
	if err := unix.Connect(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return 0, err
	}
	if _, err := unix.Write(fd, request); err != nil {
		return 0, err
	}
	b := make([]byte, 1024)
	n, _, err := unix.Recvfrom(fd, b, unix.MSG_DONTWAIT) // the kernel has answered within the write
	if err != nil {
		return 0, err
	}
	var a diagAnswer
	switch _, err = binary.Decode(b[:n], binary.NativeEndian, &a); {
	case err != nil || a.Header.Type != unix.SOCK_DIAG_BY_FAMILY:
		return 0, unix.ENOENT
	case a.State == unix.BPF_TCP_LISTEN: // which the search falls back on
		return 0, errNoSocket
	case a.Inode == 0:
		return 0, errHungUp
	}
	return a.UID, nil
}

func ownerByTables(local, remote netip.AddrPort) (uid uint32, err error) {
	if local.Addr().Is4() {
		if uid, err = ownerInTable("/proc/net/tcp", local, remote); !errors.Is(err, errNoSocket) {
			return uid, err
		}
	}
	// A socket of IPv6 may be connected over IPv4.
	mapped := func(a netip.AddrPort) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr().As16()), a.Port())
	}
	if uid, err = ownerInTable("/proc/net/tcp6", mapped(local), mapped(remote)); errors.Is(err, fs.ErrNotExist) {
		err = errNoSocket
	}
	return uid, err
}

// ownerInTable reads lines of: slot, local, remote, state, queues, timer, retransmits, uid, timeout, inode.
func ownerInTable(path string, local, remote netip.AddrPort) (uint32, error) {
	table, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer table.Close()
	wanted := fmt.Sprintf(": %s %s ", asInTable(local), asInTable(remote))
	lines := bufio.NewScanner(table)
	for lines.Scan() {
		if !strings.Contains(lines.Text(), wanted) {
			continue
		}
		fields := strings.Fields(lines.Text())
		if len(fields) < 10 || fields[9] == "0" {
			return 0, errHungUp
		}
		uid, err := strconv.ParseUint(fields[7], 10, 32)
		return uint32(uid), err
	}
	return 0, cmp.Or(lines.Err(), errNoSocket)
}

func asInTable(a netip.AddrPort) string {
	var text []byte
	for ip := a.Addr().AsSlice(); len(ip) > 0; ip = ip[4:] {
		text = fmt.Appendf(text, "%08X", binary.NativeEndian.Uint32(ip))
	}
	return fmt.Sprintf("%s:%04X", text, a.Port())
}
