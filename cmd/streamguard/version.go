package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by make dist. Other builds know only what the Go toolchain recorded.
var release string

func version() string {
	info, ok := debug.ReadBuildInfo()
	switch {
	case release != "":
		return release
	case ok && info.Main.Version != "" && info.Main.Version != "(devel)":
		return info.Main.Version
	}
	return "unversioned build"
}

type versionCommand struct {
	JSON bool `help:"Report as JSON."`
}

func (c *versionCommand) Run() error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	return report(c.JSON, map[string]string{"version": version(), "go": runtime.Version(), "platform": platform},
		fmt.Sprintf("streamguard %s (%s, %s)", version(), runtime.Version(), platform))
}
