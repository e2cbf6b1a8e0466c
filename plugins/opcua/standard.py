"""The numbers that the specification assigns, under its own names. Only those in use are here.

asyncua has them too, but any import of it takes 25 MB. A test compares the two.
"""

from enum import IntEnum


class ObjectIds:
    Structure = 22
    BaseDataType = 24
    Number = 26
    Integer = 27
    UInteger = 28
    Enumeration = 29
    HierarchicalReferences = 33
    HasEncoding = 38
    HasDescription = 39
    HasSubtype = 45
    HasProperty = 46
    HasComponent = 47
    RootFolder = 84
    StructureDefinition_Encoding_DefaultBinary = 122
    EnumDefinition_Encoding_DefaultBinary = 123
    AnonymousIdentityToken_Encoding_DefaultBinary = 321
    UserNameIdentityToken_Encoding_DefaultBinary = 324
    X509IdentityToken_Encoding_DefaultBinary = 327
    BuildInfo = 338
    BuildInfo_Encoding_DefaultBinary = 340
    GetEndpointsRequest_Encoding_DefaultBinary = 428
    OpenSecureChannelRequest_Encoding_DefaultBinary = 446
    CloseSecureChannelRequest_Encoding_DefaultBinary = 452
    CreateSessionRequest_Encoding_DefaultBinary = 461
    ActivateSessionRequest_Encoding_DefaultBinary = 467
    CloseSessionRequest_Encoding_DefaultBinary = 473
    BrowseRequest_Encoding_DefaultBinary = 527
    BrowseNextRequest_Encoding_DefaultBinary = 533
    ReadRequest_Encoding_DefaultBinary = 631
    WriteRequest_Encoding_DefaultBinary = 673
    CreateMonitoredItemsRequest_Encoding_DefaultBinary = 751
    DeleteMonitoredItemsRequest_Encoding_DefaultBinary = 781
    CreateSubscriptionRequest_Encoding_DefaultBinary = 787
    DataChangeNotification_Encoding_DefaultBinary = 811
    StatusChangeNotification_Encoding_DefaultBinary = 820
    PublishRequest_Encoding_DefaultBinary = 826
    RepublishRequest_Encoding_DefaultBinary = 832
    DeleteSubscriptionsRequest_Encoding_DefaultBinary = 847
    Range = 884
    Range_Encoding_DefaultBinary = 886
    EUInformation = 887
    EUInformation_Encoding_DefaultBinary = 889
    EventNotificationList_Encoding_DefaultBinary = 916
    Server = 2253
    Server_NamespaceArray = 2255
    Server_ServerStatus_StartTime = 2257
    Server_ServerStatus_State = 2259
    EnumValueType = 7594
    EnumValueType_Encoding_DefaultBinary = 8251
    TimeZoneDataType = 8912
    TimeZoneDataType_Encoding_DefaultBinary = 8917
    Server_ServerCapabilities_OperationLimits_MaxNodesPerRead = 11705
    Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse = 11710
    Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall = 11714
    XVType = 12080
    XVType_Encoding_DefaultBinary = 12090
    ComplexNumberType = 12171
    DoubleComplexNumberType = 12172
    ComplexNumberType_Encoding_DefaultBinary = 12181
    DoubleComplexNumberType_Encoding_DefaultBinary = 12182
    Aliases = 23470


class AttributeIds:
    NodeClass = 2
    BrowseName = 3
    IsAbstract = 8
    DataType = 14
    ValueRank = 15
    DataTypeDefinition = 23


class StatusCodes:
    BadUnexpectedError = 0x80010000
    BadEncodingLimitsExceeded = 0x80080000
    BadRequestTooLarge = 0x80B80000
    BadResponseTooLarge = 0x80B90000


class VariantType(IntEnum):
    Boolean = 1
    SByte = 2
    Byte = 3
    Int16 = 4
    UInt16 = 5
    Int32 = 6
    UInt32 = 7
    Int64 = 8
    UInt64 = 9
    Float = 10
    Double = 11
    String = 12
    DateTime = 13
    Guid = 14
    ByteString = 15
    XmlElement = 16
    NodeId = 17
    ExpandedNodeId = 18
    StatusCode = 19
    QualifiedName = 20
    LocalizedText = 21
    ExtensionObject = 22
    DataValue = 23
    Variant = 24
    DiagnosticInfo = 25


class StructureType(IntEnum):
    Structure = 0
    StructureWithOptionalFields = 1
    Union = 2
    StructureWithSubtypedValues = 3
    UnionWithSubtypedValues = 4


class ServerState(IntEnum):
    Running = 0
    Failed = 1
    NoConfiguration = 2
    Suspended = 3
    Shutdown = 4
    Test = 5
    CommunicationFault = 6
    Unknown = 7


class SecurityMode(IntEnum):
    None_ = 1
    Sign = 2
    SignAndEncrypt = 3


class UserTokenType(IntEnum):
    Anonymous = 0
    UserName = 1
    Certificate = 2
