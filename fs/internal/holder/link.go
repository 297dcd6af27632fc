package holder

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/codec"
)

// A daemon that has just been stopped may take this long to exit.
const exitWait = 5 * time.Second

// ErrNoHolder says that this user has no holder for a mount, in this network namespace.
var ErrNoHolder = errors.New("it has no holder")

// Config describes a mount and the daemon's part in it.
type Config struct {
	// Dir is the mount point, and Device the mount's device number.
	Dir    string
	Device uint64
	Terms  Terms
	// Timeout is kernel.StandIn.Timeout.
	Timeout time.Duration
	// Command is the arguments with which this program calls Run.
	Command []string
}

// The rest of the name is random, so that no other user can take it first.
func (c *Config) socketPrefix() string { return fmt.Sprintf("@tlogfs/%d/", c.Device) }

// Link is a daemon's connection to its holder.
type Link struct {
	// ActorThread makes the system calls that Act asks for.
	ActorThread uint32
	link, actor socket
}

// Held is what a holder keeps for the next daemon.
type Held struct {
	Device int
	Memory *os.File
	// Bare is the directory that the mount hides, to which no path leads any more.
	Bare *os.File
}

// Start starts a holder for a mount that this process serves.
func Start(c *Config, held Held) (_ *Link, err error) {
	listener, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	listenerFile := os.NewFile(uintptr(listener), "listener")
	defer listenerFile.Close()
	if err := cmp.Or(unix.Bind(listener, &unix.SockaddrUnix{Name: c.socketPrefix() + rand.Text()}), unix.Listen(listener, 16)); err != nil {
		return nil, err
	}
	copied, err := unix.FcntlInt(uintptr(held.Device), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	deviceFile := os.NewFile(uintptr(copied), "/dev/fuse")
	defer deviceFile.Close()
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	theirFile := os.NewFile(uintptr(theirs), "link")
	process := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{os.Args[0]}, append(c.Command, c.Dir)...), Dir: "/",
		ExtraFiles: []*os.File{deviceFile, held.Memory, listenerFile, theirFile, held.Bare}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	// The holder must not keep open a pipe or a file that this process has inherited. Linux has had this call since 5.11.
	_ = unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC)
	err = process.Start()
	theirFile.Close()
	if err != nil {
		ours.close()
		return nil, err
	}
	go process.Wait() //nolint:errcheck // This only reaps it. Link.Wait tells of its end.
	link, fds, err := c.claim(ours)
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
	return link, err
}

// Check returns why the mount could not be taken over. A Cluster and a Root that are not known yet are left zero.
func Check(c *Config) error {
	link, err := c.connect()
	if err == nil {
		link.close()
	}
	return err
}

// TakeOver takes a mount from its holder.
func TakeOver(c *Config) (*Link, Held, error) {
	s, err := c.connect()
	if err != nil {
		return nil, Held{}, err
	}
	link, fds, err := c.claim(s)
	if err != nil {
		return nil, Held{}, err
	}
	held := Held{fds[0], os.NewFile(uintptr(fds[1]), "shared memory"), os.NewFile(uintptr(fds[2]), c.Dir)}
	return link, held, unix.SetNonblock(fds[0], false)
}

func (c *Config) claim(s socket) (_ *Link, held []int, err error) {
	var g grant
	var fds []int
	if err = s.send(claim{c.Terms, os.Getpid(), c.Timeout}); err == nil {
		fds, err = s.receive(&g, 0)
	}
	if err != nil || len(fds) != grantedFDs {
		s.close()
		return nil, nil, fmt.Errorf("its holder did not hand it over: %w", cmp.Or(err, errors.New("there are too few free descriptors")))
	}
	return &Link{ActorThread: g.ActorThread, link: s, actor: socket(fds[3])}, fds[:3], nil
}

// connect returns a link to a holder that has no daemon, and whose terms are ours.
func (c *Config) connect() (socket, error) {
	for deadline := time.Now().Add(exitWait); ; time.Sleep(10 * time.Millisecond) {
		s, err := c.dial()
		if err != nil {
			return 0, err
		}
		g, err := readGreeting(s)
		if err == nil {
			err = g.Terms.admit(c.Terms)
		}
		if err == nil && g.Daemon == 0 {
			return s, nil
		}
		s.close()
		if err != nil {
			return 0, err
		}
		if time.Now().After(deadline) {
			return 0, fmt.Errorf("it is in use by another tlogfs process, %d", g.Daemon)
		}
	}
}

func (c *Config) dial() (socket, error) {
	sockets, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return 0, err
	}
	for name := range strings.FieldsSeq(string(sockets)) {
		if !strings.HasPrefix(name, c.socketPrefix()) {
			continue
		}
		// Connecting must not block, or another user's socket with a full backlog could hold this process up.
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return 0, err
		}
		if unix.Connect(fd, &unix.SockaddrUnix{Name: name}) == nil && socket(fd).isOwn() {
			return socket(fd), unix.SetNonblock(fd, false)
		}
		socket(fd).close()
	}
	return 0, ErrNoHolder
}

func readGreeting(s socket) (g greeting, err error) {
	var h hello
	switch _, err := s.receive(&h, exitWait); {
	case errors.Is(err, errClosed):
		return g, ErrNoHolder
	case err != nil:
		return g, fmt.Errorf("its holder does not answer: %w", err)
	case h.Version != Version:
		return g, fmt.Errorf("this build is too old to take it over: the mount has version %d, and the build knows only %d; "+
			"start the newer build, or unmount it first", h.Version, Version)
	}
	return g, codec.Unmarshal(h.Body, &g)
}

func (t Terms) admit(next Terms) error {
	const remedy = "; start it as it was, or unmount it first"
	switch {
	case next.Cluster != "" && next.Cluster != t.Cluster:
		return fmt.Errorf("it is in use by another cluster, %s, and this is %s"+remedy, t.Cluster, next.Cluster)
	case next.Server != t.Server:
		return fmt.Errorf("it is in use by cluster %s, served by %s"+remedy, t.Cluster, t.Server)
	case next.AllowOther != t.AllowOther:
		return errors.New("--allow-other cannot change while it is mounted" + remedy)
	case next.Root != 0 && next.Root != t.Root:
		return errors.New("it shows another directory of the cluster" + remedy)
	}
	return nil
}

// Act has the actor make a system call, and waits until it has. Calls must not overlap.
func (l *Link) Act(call Call) error {
	sent := numberedCall{call, mathrand.Uint64()}
	err := l.actor.send(sent)
	for done := ^sent.Number; err == nil && done != sent.Number; {
		_, err = l.actor.receive(&done, 0)
	}
	return err
}

// Wait returns when the holder has exited.
func (l *Link) Wait() { _, _ = l.link.receive(&end{}, 0) }

// Close is for a link whose holder has exited. It returns when the actor has too, so that its thread's id can mean another's. It must not overlap with Act.
func (l *Link) Close() {
	for err := error(nil); err == nil; {
		_, err = l.actor.receive(new(uint64), 0)
	}
	l.actor.close()
	l.link.close()
}

// End tells the holder to exit.
func (l *Link) End() { _ = l.link.send(end{}) }
