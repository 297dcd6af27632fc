// Package stores runs real archive stores on loopback for tests and benchmarks:
// MinIO, and HDFS with several DataNodes. scripts/stores.sh installs them.
//
//	server, err := stores.StartMinIO(t.TempDir())
//	stores.Require(t, err)
//	t.Cleanup(server.Stop)
//	stores.Setenv(t, server.Env())    // or give Env to a child process
//	root := server.URL("some/prefix") // a value for --archive-root
package stores

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

const startTimeout = 3 * time.Minute

// ErrNotInstalled reports that a server cannot be started on this machine.
var ErrNotInstalled = errors.New("not installed")

// Require ends the test if starting a server failed. A server that is not
// installed skips the test, unless CI=true.
func Require(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, ErrNotInstalled) {
		cluster.SkipUnlessCI(t, err)
	}
	cluster.Must(t, err)
}

// Setenv sets NAME=value pairs for the length of a test.
func Setenv(t testing.TB, env []string) {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// installed returns the path of a file that scripts/stores.sh puts in the cache.
func installed(name string) (string, error) {
	cache, err := cluster.CacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s is %w: run scripts/stores.sh", path, ErrNotInstalled)
	}
	return path, nil
}

// process is a server that dies with the program that started it.
type process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

func start(cmd *exec.Cmd, logPath string) (*process, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd, logPath, make(chan struct{})}
	go func() {
		// The exit status is ignored, because a server normally ends by being killed.
		_ = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

func (p *process) stop() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// failed stops the server, and adds the end of its log to err.
func (p *process) failed(err error) error {
	p.stop()
	log, _ := os.ReadFile(p.logPath)
	return fmt.Errorf("%s: %w\n%s", filepath.Base(p.cmd.Path), err, log[max(0, len(log)-4000):])
}

// await calls ready until it succeeds, and stops a server that does not become ready in time.
func (p *process) await(ready func() error) error {
	deadline := time.After(startTimeout)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.failed(err)
		case <-deadline:
			return p.failed(err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}
