package deadletter

import (
	"strconv"

	"github.com/keelq/keelq/internal/base/reason"
)

// symbols are IBM's names for the values of a field.
type symbols struct {
	example string
	named   map[string]int
	codes   bool // the reason codes that keelq answers with count too
}

func (s symbols) value(text string) (int, bool) {
	if n, known := s.named[text]; known {
		return n, true
	}
	if code, known := reason.Named(text); known && s.codes {
		return int(code), true
	}
	n, err := strconv.ParseInt(text, 10, 32)
	return int(n), err == nil
}

const (
	request  = 1
	datagram = 8
)

var (
	messageTypes = symbols{example: "MQMT_REQUEST", named: map[string]int{
		"MQMT_REQUEST": request, "MQMT_REPLY": 2, "MQMT_REPORT": 4, "MQMT_DATAGRAM": datagram, "MQMT_APPL_FIRST": 65536, "MQMT_APPL_LAST": maxNumber,
	}}
	persistences = symbols{example: "MQPER_PERSISTENT", named: map[string]int{"MQPER_NOT_PERSISTENT": 0, "MQPER_PERSISTENT": 1}}

	applicationTypes = symbols{example: "MQAT_UNIX", named: map[string]int{
		"MQAT_UNKNOWN": -1, "MQAT_NO_CONTEXT": 0, "MQAT_CICS": 1, "MQAT_MVS": 2, "MQAT_OS390": 2, "MQAT_ZOS": 2, "MQAT_IMS": 3, "MQAT_OS2": 4,
		"MQAT_DOS": 5, "MQAT_AIX": 6, "MQAT_UNIX": 6, "MQAT_DEFAULT": 6, "MQAT_QMGR": 7, "MQAT_OS400": 8, "MQAT_WINDOWS": 9, "MQAT_CICS_VSE": 10,
		"MQAT_WINDOWS_NT": 11, "MQAT_VMS": 12, "MQAT_GUARDIAN": 13, "MQAT_NSK": 13, "MQAT_VOS": 14, "MQAT_IMS_BRIDGE": 19, "MQAT_XCF": 20,
		"MQAT_CICS_BRIDGE": 21, "MQAT_NOTES_AGENT": 22, "MQAT_TPF": 23, "MQAT_USER": 25, "MQAT_BROKER": 26, "MQAT_QMGR_PUBLISH": 26, "MQAT_JAVA": 28,
		"MQAT_DQM": 29, "MQAT_CHANNEL_INITIATOR": 30, "MQAT_WLM": 31, "MQAT_BATCH": 32, "MQAT_RRS_BATCH": 33, "MQAT_SIB": 34, "MQAT_AMQP": 37,
	}}

	// reasons has the further codes that IBM MQ gives its dead letters and reports, so that a table which names them runs.
	reasons = symbols{example: "MQRC_Q_FULL", codes: true, named: map[string]int{
		"MQFB_NONE": 0, "MQFB_QUIT": 256, "MQFB_EXPIRATION": 258, "MQFB_COA": 259, "MQFB_COD": 260, "MQFB_CHANNEL_COMPLETED": 262,
		"MQFB_CHANNEL_FAIL_RETRY": 263, "MQFB_CHANNEL_FAIL": 264, "MQFB_STOPPED_BY_MSG_EXIT": 268, "MQFB_ACTIVITY": 269, "MQFB_PAN": 275,
		"MQFB_STOPPED_BY_CHAD_EXIT": 277, "MQFB_STOPPED_BY_PUBSUB_EXIT": 279, "MQFB_NOT_A_REPOSITORY_MSG": 280, "MQFB_BIND_OPEN_CLUSRCVR_DEL": 281,
		"MQFB_MAX_ACTIVITIES": 282, "MQFB_NOT_FORWARDED": 283, "MQFB_NOT_DELIVERED": 284, "MQFB_UNSUPPORTED_FORWARDING": 285,
		"MQFB_UNSUPPORTED_DELIVERY": 286, "MQFB_APPL_FIRST": 65536, "MQFB_APPL_LAST": maxNumber,

		"MQRC_NONE": 0, "MQRC_DATA_LENGTH_ERROR": 2010, "MQRC_MISSING_REPLY_TO_Q": 2027, "MQRC_OBJECT_CHANGED": 2041,
		"MQRC_PERSISTENCE_ERROR": 2047, "MQRC_PERSISTENT_NOT_ALLOWED": 2048, "MQRC_Q_TYPE_ERROR": 2057,
		"MQRC_REPORT_OPTIONS_ERROR": 2061, "MQRC_SECURITY_ERROR": 2063, "MQRC_STORAGE_NOT_AVAILABLE": 2071, "MQRC_TRUNCATED_MSG_FAILED": 2080,
		"MQRC_UNKNOWN_OBJECT_Q_MGR": 2086, "MQRC_FORMAT_ERROR": 2110,
		"MQRC_SOURCE_CCSID_ERROR": 2111, "MQRC_TARGET_CCSID_ERROR": 2115, "MQRC_NOT_CONVERTED": 2119, "MQRC_CONVERTED_MSG_TOO_BIG": 2120,
		"MQRC_DLH_ERROR": 2141, "MQRC_HEADER_ERROR": 2142, "MQRC_DBCS_ERROR": 2150,
		"MQRC_CLUSTER_RESOLUTION_ERROR": 2189, "MQRC_CONVERTED_STRING_TOO_BIG": 2190, "MQRC_PAGESET_FULL": 2192, "MQRC_STORAGE_MEDIUM_FULL": 2192,
		"MQRC_UNEXPECTED_ERROR":        2195,
		"MQRC_MSG_TOO_BIG_FOR_CHANNEL": 2218, "MQRC_XQH_ERROR": 2260, "MQRC_CLUSTER_PUT_INHIBITED": 2268,
		"MQRC_NO_DESTINATIONS_AVAILABLE": 2270, "MQRC_RFH_ERROR": 2334, "MQRC_MSG_NOT_MATCHED": 2363, "MQRC_JMS_FORMAT_ERROR": 2364,
		"MQRC_RFH_FORMAT_ERROR": 2421, "MQRC_PUBLICATION_FAILURE": 2502,
	}}

	formats = map[string]string{
		"MQFMT_NONE": "", "MQFMT_STRING": "MQSTR", "MQFMT_ADMIN": "MQADMIN", "MQFMT_EVENT": "MQEVENT", "MQFMT_PCF": "MQPCF", "MQFMT_TRIGGER": "MQTRIG",
		"MQFMT_CICS": "MQCICS", "MQFMT_IMS": "MQIMS", "MQFMT_RF_HEADER": "MQHRF", "MQFMT_RF_HEADER_2": "MQHRF2", "MQFMT_XMIT_Q_HEADER": "MQXMIT",
		"MQFMT_DEAD_LETTER_HEADER": "MQDEAD",
	}
)
