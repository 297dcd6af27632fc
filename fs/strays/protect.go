package strays

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// immutable is FS_IMMUTABLE_FL.
const immutable = 0x10

// Protect makes a bare directory immutable. From then on, through reboots too, not even root can make a file in it,
// and it can still be mounted on.
func Protect(bare *os.File) error { return setProtected(bare, true) }

func isProtected(dir *os.File) bool {
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	return err == nil && flags&immutable != 0
}

func setProtected(dir *os.File, on bool) error {
	flags, err := unix.IoctlGetUint32(int(dir.Fd()), unix.FS_IOC_GETFLAGS)
	if err == nil {
		flags &^= immutable
		if on {
			flags |= immutable
		}
		err = unix.IoctlSetPointerInt(int(dir.Fd()), unix.FS_IOC_SETFLAGS, int(flags))
	}
	if err != nil {
		return fmt.Errorf("change the immutable flag, which takes root and a file system that has it: %w", err)
	}
	return nil
}
