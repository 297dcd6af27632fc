package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// Process is one run of a server.
type Process struct {
	// LogPath is the file that holds the output of every run under this name.
	LogPath string

	name         string
	cmd          *exec.Cmd
	logStart     int64
	exited       chan struct{}
	exitErr      error // exitErr is set before exited is closed.
	exitExpected atomic.Bool
}

// Start runs a command line with env added to its environment, appending its
// output to NAME.log in the group's directory.
func (g *Group) Start(name string, commandLine, env []string) (*Process, error) {
	p := &Process{
		LogPath: filepath.Join(g.Dir, name+".log"),
		name:    name,
		cmd:     g.Command(commandLine[0], commandLine[1:]...),
		exited:  make(chan struct{}),
	}
	log, err := os.OpenFile(p.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	fmt.Fprintf(log, "--- %s %s\n", time.Now().Format(time.StampMilli), strings.Join(commandLine, " "))
	info, err := log.Stat()
	if err != nil {
		return nil, err
	}
	p.logStart = info.Size()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.Env = append(p.cmd.Env, env...)
	// If this process is killed while a thread is blocked on a paused node's mount,
	// it cannot exit, and the group's shells never see their input end. The kernel
	// sends Pdeathsig as soon as the parent thread dies, so the goroutine below
	// keeps that thread for as long as the child runs.
	p.cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			p.exitErr = p.cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.processes = append(g.processes, p)
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Output returns what this run has printed so far, on either stream.
func (p *Process) Output() string {
	text, err := os.ReadFile(p.LogPath)
	if err != nil {
		return err.Error()
	}
	return string(text[p.logStart:])
}

// WaitOutput waits until this run has printed text.
func (p *Process) WaitOutput(text string) error {
	var printed bool
	err := WaitFor(Patience, func() error {
		running := p.Running()
		printed = strings.Contains(p.Output(), text)
		if running && !printed {
			return fmt.Errorf("%s has not printed %q", p.name, text)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w; it printed:\n%s", err, excerpt(p.Output()))
	}
	if !printed {
		p.exitExpected.Store(true)
		return p.exitError(fmt.Sprintf("before printing %q", text))
	}
	return nil
}

// Wait waits for the process to exit, and returns an error, with its output,
// unless the exit status is 0.
func (p *Process) Wait() error {
	p.exitExpected.Store(true)
	select {
	case <-p.exited:
	case <-time.After(Patience):
		return fmt.Errorf("%s has not exited after %v", p.name, Patience)
	}
	if p.exitErr != nil {
		return fmt.Errorf("%s: %w:\n%s", p.name, p.exitErr, excerpt(p.Output()))
	}
	return nil
}

func (p *Process) exitError(when string) error {
	return fmt.Errorf("%s ended %s (%v):\n%s", p.name, when, p.cmd.ProcessState, excerpt(p.Output()))
}

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	p.signalExit(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM and returns the result of Wait.
func (p *Process) Stop() error {
	p.signalExit(syscall.SIGTERM)
	return p.Wait()
}

// Interrupt sends SIGINT, as Ctrl-C does, and returns the result of Wait.
func (p *Process) Interrupt() error {
	p.signalExit(syscall.SIGINT)
	return p.Wait()
}

func (p *Process) signalExit(signal syscall.Signal) {
	// The signal fails if the process has already crashed, and Close must still report that.
	if p.cmd.Process.Signal(signal) == nil {
		p.exitExpected.Store(true)
	}
}

// Pause sends SIGSTOP and waits until the process has stopped. While a node is
// paused, starting any program blocks if the caller has a file open on its mount.
func (p *Process) Pause() error {
	if err := p.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
		return fmt.Errorf("pause %s: %w", p.name, err)
	}
	return WaitFor(Patience, func() error {
		threads, err := procfs.AllThreads(p.PID())
		for _, thread := range threads {
			// A thread that is waiting for the node's own mount stays in D, and stops if it ever wakes.
			if stat, err := thread.Stat(); err == nil && stat.State != "T" && stat.State != "D" {
				return fmt.Errorf("%s has a thread in state %s", p.name, stat.State)
			}
		}
		return err
	})
}

// Resume continues a paused process.
func (p *Process) Resume() error { return p.cmd.Process.Signal(syscall.SIGCONT) }

// Usage is what a process has consumed since it started.
type Usage struct {
	RSSBytes, PeakRSSBytes int64
	Descriptors            int
	CPU                    time.Duration
	// ReadBytes counts what read calls returned, from files and sockets alike.
	ReadBytes int64
}

// Usage measures a running process.
func (p *Process) Usage() (Usage, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return Usage{}, err
	}
	status, statusErr := proc.NewStatus()
	stat, statErr := proc.Stat()
	descriptors, descriptorsErr := proc.FileDescriptorsLen()
	io, ioErr := proc.IO()
	return Usage{
		RSSBytes:     int64(status.VmRSS),
		PeakRSSBytes: int64(status.VmHWM),
		Descriptors:  descriptors,
		CPU:          time.Duration(stat.CPUTime() * float64(time.Second)),
		ReadBytes:    int64(io.RChar),
	}, errors.Join(statusErr, statErr, descriptorsErr, ioErr)
}

// excerpt shortens long output to its end, or to the start of a Go panic.
func excerpt(output string) string {
	const limitBytes = 16 << 10
	if len(output) <= limitBytes {
		return output
	}
	start := len(output) - limitBytes
	for _, crash := range []string{"\npanic: ", "\nfatal error: "} {
		if at := strings.Index(output, crash); at >= 0 {
			start = min(start, max(at-limitBytes/4, 0))
		}
	}
	return "[...]" + output[start:start+limitBytes]
}
