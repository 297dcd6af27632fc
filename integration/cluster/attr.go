package cluster

import (
	"os"

	"golang.org/x/sys/unix"
)

const (
	attrPrefix = "user.tlog."
	// maxAttrBytes is Linux's limit on a value.
	maxAttrBytes = 64 << 10
)

// GetAttr returns the attribute "user.tlog."+name. Like the other attribute
// functions, its error wraps the errno.
func GetAttr(path, name string) (string, error) {
	value := make([]byte, maxAttrBytes)
	size, err := unix.Getxattr(path, attrPrefix+name, value)
	if err != nil {
		return "", attrError("get", path, name, err)
	}
	return string(value[:size]), nil
}

// SetAttr sets the attribute "user.tlog."+name.
func SetAttr(path, name, value string) error {
	return attrError("set", path, name, unix.Setxattr(path, attrPrefix+name, []byte(value), 0))
}

// RemoveAttr removes the attribute "user.tlog."+name.
func RemoveAttr(path, name string) error {
	return attrError("remove", path, name, unix.Removexattr(path, attrPrefix+name))
}

func attrError(verb, path, name string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: verb + " " + attrPrefix + name + " of", Path: path, Err: err}
}
