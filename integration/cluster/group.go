package cluster

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const loopback = "127.0.0.1"

// Two shells do the cleanup, so that it happens the same way whether the group
// is closed or this process dies. The killer leads the process group. It forwards
// mount points to the sweeper, and kills the group when its own input ends. The
// sweeper is outside the group: once the killer is dead, it detaches those mounts
// and removes the directory.
const (
	killScript  = `trap '' HUP; cat; kill -KILL 0`
	sweepScript = `sort -u | while IFS= read -r mount; do
		while fusermount3 -uzq "$mount" 2>/dev/null; do :; done
	done
	rm -rf --one-file-system "$1" || { chmod -R u+rwx "$1" && rm -rf --one-file-system "$1"; }`
)

// Group owns a temporary directory, processes, FUSE mounts and ports, and
// disposes of them when it is closed or the calling process dies. It is safe
// for concurrent use.
type Group struct {
	// Dir is the temporary directory. Its name is short enough for sockets.
	Dir string

	killer, sweeper *exec.Cmd
	mounts          io.WriteCloser
	sweepErrors     strings.Builder

	mu        sync.Mutex
	processes []*Process
	ports     []io.Closer
}

// NewGroup makes a group whose directory is in tempDir, or in the system's
// temporary directory if that is empty.
func NewGroup(tempDir string) (*Group, error) {
	dir, err := os.MkdirTemp(tempDir, "tlogfs-")
	if err != nil {
		return nil, err
	}
	g := &Group{Dir: dir, killer: exec.Command("sh", "-c", killScript), sweeper: exec.Command("sh", "-c", sweepScript, "sh", dir)}
	// Processes may run as other users.
	if err := errors.Join(os.Chmod(dir, 0o755), g.makeRaceDir(), g.startShells()); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return g, nil
}

func (g *Group) startShells() error {
	fromKiller, toSweeper, err := os.Pipe()
	if err != nil {
		return err
	}
	defer fromKiller.Close()
	defer toSweeper.Close()
	if g.mounts, err = g.killer.StdinPipe(); err != nil {
		return err
	}
	g.killer.Stdout = toSweeper
	g.sweeper.Stdin = fromKiller
	g.sweeper.Stderr = &g.sweepErrors
	g.killer.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	g.sweeper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return errors.Join(g.killer.Start(), g.sweeper.Start())
}

// Command is like [exec.Command], but the process and its children die with the
// group. TLOGFS_ variables are not inherited, since they would act as flags.
func (g *Group) Command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.killer.Process.Pid}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "TLOGFS_") })
	cmd.Env = append(cmd.Env, g.raceVariable())
	return cmd
}

// run runs a command to its end. The error holds what the command printed.
func (g *Group) run(name string, args ...string) error {
	if output, err := g.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, output)
	}
	return nil
}

// DetachAtClose has the FUSE mount at path, if there is one by then, detached
// after the group's processes are killed.
func (g *Group) DetachAtClose(path string) error {
	_, err := fmt.Fprintln(g.mounts, path)
	return err
}

// ReservePort returns a TCP port that is free on loopback and that no other
// Group, in any process, returns while this one is open.
func (g *Group) ReservePort() (int, error) {
	// Outgoing connections take ports from 32768 up, and so could take one of
	// those from a server while it restarts.
	const first, count, attempts = 20000, 12000, 100
	for range attempts {
		port := first + rand.IntN(count)
		address := net.JoinHostPort(loopback, strconv.Itoa(port))
		// Holding the UDP port of the same number is the reservation.
		reservation, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		if !canBind(port) {
			reservation.Close()
			continue
		}
		g.mu.Lock()
		g.ports = append(g.ports, reservation)
		g.mu.Unlock()
		return port, nil
	}
	return 0, fmt.Errorf("no free port in %d attempts", attempts)
}

// canBind does not listen, because a concurrent fork could keep a listening
// socket open for a moment after the server needs its port.
func canBind(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// Close kills the processes, detaches the mounts and removes Dir. It fails if
// the race detector has reported in any of the processes or their children.
func (g *Group) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sweeper.ProcessState != nil {
		return nil
	}
	// A process that is still dying could put files in Dir as it is removed.
	for _, p := range g.processes {
		p.signalExit(syscall.SIGKILL)
	}
	for _, p := range g.processes {
		<-p.exited
	}
	races := g.raceReports()
	g.mounts.Close()
	// The killer always dies of its own SIGKILL, so its exit status means nothing.
	_ = g.killer.Wait()
	err := g.sweeper.Wait()
	for _, port := range g.ports {
		port.Close()
	}
	if err != nil {
		err = fmt.Errorf("remove %s: %w: %s", g.Dir, err, g.sweepErrors.String())
	}
	return errors.Join(races, err)
}
