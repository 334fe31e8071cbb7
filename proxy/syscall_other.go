//go:build !linux || 386

package proxy

import (
	"errors"
	"syscall"
)

func sysRead(fd uintptr, b []byte) (int, syscall.Errno)  { return result(syscall.Read(int(fd), b)) }
func sysWrite(fd uintptr, b []byte) (int, syscall.Errno) { return result(syscall.Write(int(fd), b)) }

func result(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}
