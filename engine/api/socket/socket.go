// Package socket listens on and dials Unix sockets whose paths may be longer than a socket address can hold.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// Path returns where the node with this data directory serves its API.
func Path(dataDir string) string { return filepath.Join(dataDir, "api.sock") }

const maxAddressBytes = len(syscall.RawSockaddrUnix{}.Path) - 1

// withAddress calls use with a socket address for path. If path is too long, the address goes through a
// descriptor of its directory in /proc/self/fd.
func withAddress[T any](path string, use func(address string) (T, error)) (none T, err error) {
	if path, err = filepath.Abs(path); err != nil { // a leading @ would name an abstract socket
		return none, err
	}
	if len(path) <= maxAddressBytes {
		return use(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return none, err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withAddress(path, func(address string) (net.Conn, error) {
		return growSendBuffer(new(net.Dialer).DialContext(ctx, "unix", address))
	})
}

// growSendBuffer lets a whole batch be written without waiting for the peer to read. Unlike a TCP socket's
// buffer, a Unix socket's does not grow by itself.
func growSendBuffer(conn net.Conn, err error) (net.Conn, error) {
	if err == nil {
		_ = conn.(*net.UnixConn).SetWriteBuffer(1 << 20) // a smaller one is only slower
	}
	return conn, err
}

// Listen creates a socket that only its owner can use, and replaces any that a killed process left behind.
// The caller must be the only process that uses the directory. Close removes the socket.
func Listen(path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// The mode is set before bind, which copies it to the file, so the file is never accessible to others.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		failure := conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(failure, err)
	}}
	bound, err := withAddress(path, func(address string) (net.Listener, error) {
		return config.Listen(context.Background(), "unix", address)
	})
	if err != nil {
		return nil, fmt.Errorf("make the socket %s: %w", path, err)
	}
	bound.(*net.UnixListener).SetUnlinkOnClose(false) // an address under /proc/self/fd may name another file by then
	return listener{bound, path}, nil
}

type listener struct {
	net.Listener
	path string
}

func (l listener) Accept() (net.Conn, error) { return growSendBuffer(l.Listener.Accept()) }

func (l listener) Close() error {
	if err := l.Listener.Close(); err != nil {
		return err
	}
	return os.Remove(l.path)
}
