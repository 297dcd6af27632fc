package mounthelper

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"slices"
	"strings"
	"syscall"
)

// reasonPrefix begins the line in which the daemon says why it exits.
const reasonPrefix = "tlogfs: "

// Mount starts the daemon, under systemd if that can be done, and waits until it has mounted.
func (r *Request) Mount(ctx context.Context) error {
	if err := restoreEnvironment(); err != nil {
		return err
	}
	r.Env["TLOGFS_MOUNT"] = r.Dir
	// Only a mount that is meant to come back is protected, since the flag also keeps its directory from being removed.
	if os.Geteuid() == 0 && exec.CommandContext(ctx, "findmnt", "--fstab", "--types", "tlogfs", "--mountpoint", r.Dir).Run() == nil {
		r.Env["TLOGFS_PROTECT_MOUNT_POINT"] = "true"
	}
	if s := newService(r); s.isAvailable(ctx) {
		return s.start(ctx)
	}
	return r.startAlone(ctx)
}

// restoreEnvironment sets PATH and HOME, which mount(8) removes.
func restoreEnvironment() error {
	home := os.Getenv("HOME")
	if account, err := user.Current(); err == nil && home == "" {
		home = account.HomeDir
	}
	path := cmp.Or(os.Getenv("PATH"), "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	return errors.Join(os.Setenv("HOME", home), os.Setenv("PATH", path))
}

// startAlone leaves a daemon that nothing supervises.
func (r *Request) startAlone(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(r.Log, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("%w; give the daemon another file with the option log=FILE", err)
	}
	defer log.Close()
	logStart, _ := log.Seek(0, io.SeekEnd) // A terminal or a pipe has no position, and nothing to read back.
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "TLOGFS_") || strings.HasPrefix(variable, "NOTIFY_SOCKET=")
	})
	daemon := &exec.Cmd{
		Path: program, Args: []string{"tlogfs", "mount", r.Dir}, Dir: "/", Stderr: log,
		Env: append(inherited, r.variables(strings.Clone)...), SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	stdout, err := daemon.StdoutPipe()
	if err != nil {
		return err
	}
	if err := daemon.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = daemon.Process.Signal(syscall.SIGINT) })()
	if bufio.NewScanner(stdout).Scan() { // The daemon prints only the line that says it is ready.
		return nil
	}
	exit := daemon.Wait()
	said, _ := io.ReadAll(io.NewSectionReader(log, logStart, 1<<20))
	return reasonIn(string(said), fmt.Errorf("the daemon has exited (%v); see %s", exit, r.Log)) //nolint:errorlint // It may have exited with 0.
}

// reasonIn returns the reasons that a daemon gave, or else fallback. One that was restarted may have repeated itself.
func reasonIn(messages string, fallback error) error {
	var reasons []string
	for line := range strings.SplitSeq(messages, "\n") {
		reason, ok := strings.CutPrefix(strings.TrimSuffix(line, "; see --help"), reasonPrefix)
		if ok && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	if reasons == nil {
		return fallback
	}
	return errors.New(strings.Join(reasons, "\n"))
}
