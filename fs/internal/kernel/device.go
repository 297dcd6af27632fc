package kernel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// Type is the mount's type in /proc/mounts.
const Type = "fuse.tlogfs"

// Options are those of a mount that can be chosen.
type Options struct {
	Source             string
	AllowOther, NoExec bool
}

// Attach makes and mounts dir, and returns the descriptor on which the kernel sends its requests.
func Attach(dir string, options Options) (fd int, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot mount %s: %w", dir, err)
		}
	}()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return 0, err
	}
	settings := fmt.Sprintf("max_read=%d", IOBytes)
	if options.AllowOther {
		settings += ",allow_other"
	}
	flags, userFlags := uintptr(unix.MS_NOSUID|unix.MS_NODEV), ""
	if options.NoExec {
		flags |= unix.MS_NOEXEC
		userFlags = ",noexec"
	}
	if os.Geteuid() != 0 {
		escaped := strings.NewReplacer(`\`, `\\`, `,`, `\,`).Replace(options.Source)
		return attachAsUser(dir, settings+userFlags+",subtype=tlogfs,fsname="+escaped)
	}
	if fd, err = unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return 0, os.NewSyscallError("open /dev/fuse", err)
	}
	settings += fmt.Sprintf(",fd=%d,rootmode=%o,user_id=%d,group_id=%d", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid())
	if err := unix.Mount(options.Source, dir, Type, flags, settings); err != nil {
		return 0, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

// attachAsUser has the setuid helper mount, and pass the descriptor back over a socket.
func attachAsUser(dir, settings string) (int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "fusermount3")
	defer theirs.Close()
	if err := fusermount(theirs, "-o", settings, "--", dir); err != nil {
		return 0, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	messages, _ := unix.ParseSocketControlMessage(control[:n])
	for _, message := range messages {
		if fds, _ := unix.ParseUnixRights(&message); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return 0, errors.Join(errors.New("fusermount3 sent no descriptor"), err)
}

func fusermount(socket *os.File, args ...string) error {
	helper := exec.CommandContext(context.Background(), "fusermount3", args...)
	helper.Env = []string{"_FUSE_COMMFD=3"}
	helper.ExtraFiles = []*os.File{socket}
	if output, err := helper.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// Detach unmounts at once, even while files are open.
func Detach(dir string) error {
	if os.Geteuid() == 0 {
		return unix.Unmount(dir, unix.MNT_DETACH)
	}
	return fusermount(nil, "-uz", "--", dir)
}
