package object

import (
	"maps"
	"slices"
)

// applTypes are IBM's MQAT_ numbers. DEF is the platform's own.
var applTypes = map[string]int32{
	"CICS": 1, "MVS": 2, "ZOS": 2, "IMS": 3, "OS2": 4, "DOS": 5, "DEF": ApplUnix, "UNIX": ApplUnix, "OS400": 8, "WINDOWS": ApplWindows,
	"WINDOWSNT": ApplWindowsNT, "VMS": 12, "NSK": 13, "NOTESAGENT": 22, "WLM": 31,
}

// The types of application that are ordinary programs.
const (
	ApplUnix      = 6
	ApplWindows   = 9
	ApplWindowsNT = 11
)

// ApplType is a process's APPLTYPE as a number.
func ApplType(process *Def) int32 {
	if n, named := applTypes[process.Text("APPLTYPE")]; named {
		return n
	}
	return int32(process.Int("APPLTYPE"))
}

// IsProgram reports whether a process is of a type that runmqtrm starts.
func IsProgram(process *Def) bool {
	return slices.Contains([]int32{ApplUnix, ApplWindows, ApplWindowsNT}, ApplType(process))
}

func processRows() []Attr {
	return on([]Kind{Process},
		text("DESCR", 64).acts("A description, for people"),
		text("APPLICID", 256).acts("The program, and any arguments that come before the trigger's"),
		text("ENVRDATA", 128).acts("Arguments that come after the trigger's; a last & runs the program in the background"),
		text("USERDATA", 128).acts("Text for the program, within the trigger's argument"),
		number("APPLTYPE", "UNIX", 0, maxNumber, slices.Sorted(maps.Keys(applTypes))...).acts("runmqtrm starts only DEF, UNIX, WINDOWS and WINDOWSNT"),
	)
}

func serviceRows() []Attr {
	return on([]Kind{Service},
		text("DESCR", 64).acts("A description, for people"),
		oneOf("CONTROL", "MANUAL QMGR STARTONLY").acts("QMGR and STARTONLY start it with the queue manager; QMGR also runs STOPCMD when that stops"),
		oneOf("SERVTYPE", "COMMAND SERVER").acts("A SERVER runs once at a time, and has a status; a COMMAND may run many times at once"),
		text("STARTCMD", 255).acts("The full path of the program"),
		text("STARTARG", 255).acts("Its arguments"),
		text("STOPCMD", 255).acts("The full path of a program that stops it; if blank, it is sent SIGTERM"),
		text("STOPARG", 255).acts("Its arguments"),
		text("STDOUT", 255).acts("The file to which their output is appended; if blank, it is discarded"),
		text("STDERR", 255).acts("The same for their errors"),
	)
}
