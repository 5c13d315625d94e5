<net xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50" xsi:noNamespaceSchemaLocation="http://sumo.dlr.de/xsd/net_file.xsd">

    <location netOffset="120.00,120.00" convBoundary="0.00,0.00,180.00,180.00" origBoundary="-120.00,-120.00,60.00,60.00" projParameter="!" />

    <edge id=":light_0" function="internal">
        <lane id=":light_0_0" index="0" speed="13.89" length="11.20" shape="121.60,112.80 121.60,124.00" />
    </edge>
    <edge id=":light_1" function="internal">
        <lane id=":light_1_0" index="0" speed="13.89" length="11.20" shape="116.00,118.40 127.20,118.40" />
    </edge>

    <edge id="east" from="light" to="e" priority="-1">
        <lane id="east_0" index="0" speed="13.89" length="52.80" shape="127.20,118.40 180.00,118.40" />
    </edge>
    <edge id="north" from="light" to="n" priority="-1">
        <lane id="north_0" index="0" speed="13.89" length="56.00" shape="121.60,124.00 121.60,180.00" />
    </edge>
    <edge id="south" from="s" to="light" priority="-1">
        <lane id="south_0" index="0" speed="13.89" length="112.80" shape="121.60,0.00 121.60,112.80" />
    </edge>
    <edge id="west" from="w" to="light" priority="-1">
        <lane id="west_0" index="0" speed="13.89" length="116.00" shape="0.00,118.40 116.00,118.40" />
    </edge>

    <tlLogic id="light" type="static" programID="0" offset="0">
        <phase duration="42" state="Gr" />
        <phase duration="3" state="yr" />
        <phase duration="42" state="rG" />
        <phase duration="3" state="ry" />
    </tlLogic>

    <junction id="e" type="dead_end" x="180.00" y="120.00" incLanes="east_0" intLanes="" shape="180.00,116.80 180.00,120.00" />
    <junction id="light" type="traffic_light" x="120.00" y="120.00" incLanes="south_0 west_0" intLanes=":light_0_0 :light_1_0" shape="120.00,124.00 123.20,124.00 123.64,121.78 124.20,121.00 124.98,120.44 125.98,120.11 127.20,120.00 127.20,116.80 124.98,116.36 124.20,115.80 123.64,115.02 123.31,114.02 123.20,112.80 120.00,112.80 119.56,115.02 119.00,115.80 118.22,116.36 117.22,116.69 116.00,116.80 116.00,120.00 118.22,120.44 119.00,121.00 119.56,121.78 119.89,122.78">
        <request index="0" response="00" foes="10" cont="0" />
        <request index="1" response="01" foes="01" cont="0" />
    </junction>
    <junction id="n" type="dead_end" x="120.00" y="180.00" incLanes="north_0" intLanes="" shape="123.20,180.00 120.00,180.00" />
    <junction id="s" type="dead_end" x="120.00" y="0.00" incLanes="" intLanes="" shape="120.00,0.00 123.20,0.00" />
    <junction id="w" type="dead_end" x="0.00" y="120.00" incLanes="" intLanes="" shape="0.00,120.00 0.00,116.80" />

    <connection from="south" to="north" fromLane="0" toLane="0" via=":light_0_0" tl="light" linkIndex="0" dir="s" state="O" />
    <connection from="west" to="east" fromLane="0" toLane="0" via=":light_1_0" tl="light" linkIndex="1" dir="s" state="o" />

    <connection from=":light_0" to="north" fromLane="0" toLane="0" dir="s" state="M" />
    <connection from=":light_1" to="east" fromLane="0" toLane="0" dir="s" state="M" />

</net>