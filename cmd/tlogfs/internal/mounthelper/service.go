package mounthelper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/coreos/go-systemd/v22/util"
	"github.com/moby/sys/mountinfo"

	"github.com/tlogfs/tlogfs/fs"
)

// runDir has each service's environment file, which scripts/debian/tlogfs-mount@.service reads.
const runDir = "/run/tlogfs"

// service is an instance of the package's unit for client mounts.
type service struct {
	*Request
	name, envFile string
}

func newService(r *Request) *service {
	instance := unit.UnitNamePathEscape(r.Dir)
	return &service{Request: r, name: "tlogfs-mount@" + instance + ".service", envFile: filepath.Join(runDir, r.Dir+".env")}
}

// output returns what a program prints. The queries here say all in that, and not in their status.
func output(ctx context.Context, program string, args ...string) string {
	text, _ := exec.CommandContext(ctx, program, args...).Output()
	return strings.TrimSpace(string(text))
}

func (s *service) property(ctx context.Context, name string) string {
	return output(ctx, "systemctl", "show", "--value", "--property", name, s.name)
}

// isAvailable is false in another mount namespace than systemd's, where the service's mount would not be seen.
func (s *service) isAvailable(ctx context.Context) bool {
	own, _ := os.Readlink("/proc/self/ns/mnt")
	managers, _ := os.Readlink("/proc/1/ns/mnt")
	return os.Geteuid() == 0 && util.IsRunningSystemd() && own == managers && s.property(ctx, "LoadState") == "loaded"
}

func (s *service) isMounted() bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(fs.Type))
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == s.Dir })
}

func (s *service) start(ctx context.Context) error {
	if state := s.property(ctx, "ActiveState"); s.isMounted() && state != "inactive" && state != "failed" {
		return fmt.Errorf("%s is already mounted, by %s", s.Dir, s.name)
	}
	// This ends a daemon that is still trying with other options, or is on its way out after an umount.
	output(ctx, "systemctl", "stop", s.name)
	if err := s.writeEnvironment(); err != nil {
		return err
	}
	began := time.Now()
	said, err := exec.CommandContext(ctx, "systemctl", "start", s.name).CombinedOutput()
	if err == nil && s.isMounted() {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	output(ctx, "journalctl", "--sync")
	since := fmt.Sprintf("@%d.%06d", began.Unix(), began.Nanosecond()/1000)
	messages := output(ctx, "journalctl", "--output", "cat", "--since", since, "_SYSTEMD_UNIT="+s.name)
	reason := reasonIn(messages, fmt.Errorf("%s has not started: %s", s.name, strings.TrimSpace(string(said))))
	// After a power failure a host may be up before its cluster, and nobody is there to try again.
	if state := output(ctx, "systemctl", "is-system-running"); state == "initializing" || state == "starting" {
		return fmt.Errorf("%w; %s goes on trying", reason, s.name)
	}
	output(ctx, "systemctl", "stop", s.name)
	output(ctx, "systemctl", "reset-failed", s.name)
	return reason
}

func (s *service) writeEnvironment() error {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`")
	text := strings.Join(s.variables(func(value string) string { return `"` + escape.Replace(value) + `"` }), "\n")
	if !utf8.ValidString(text) {
		return errors.New("systemd takes only paths and options that are UTF-8")
	}
	if strings.ContainsAny(s.Dir, `*?[\`) { // systemd takes the name of an environment file for a pattern.
		return errors.New(`under systemd the path of a mount point cannot have *, ?, [ or \`)
	}
	if err := os.MkdirAll(filepath.Dir(s.envFile), 0o755); err != nil {
		return err
	}
	return os.WriteFile(s.envFile, []byte(text+"\n"), 0o600)
}
