<?xml version="1.0" encoding="UTF-8"?>

<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50">

    <location netOffset="250.00,200.00" convBoundary="0.00,0.00,1100.00,400.00" origBoundary="-250.00,-200.00,850.00,200.00" projParameter="!"/>

    <edge id=":L0_0" function="internal">
        <lane id=":L0_0_0" index="0" speed="6.51" length="9.03" shape="245.20,207.20 244.85,204.75 243.80,203.00 242.05,201.95 239.60,201.60"/>
    </edge>
    <edge id=":L0_1" function="internal">
        <lane id=":L0_1_0" index="0" speed="13.89" length="14.40" shape="245.20,207.20 245.20,192.80"/>
        <lane id=":L0_1_1" index="1" speed="13.89" length="14.40" shape="248.40,207.20 248.40,192.80"/>
    </edge>
    <edge id=":L0_3" function="internal">
        <lane id=":L0_3_0" index="0" speed="8.67" length="3.71" shape="248.40,207.20 249.11,203.56"/>
    </edge>
    <edge id=":L0_14" function="internal">
        <lane id=":L0_14_0" index="0" speed="8.67" length="13.14" shape="249.11,203.56 249.15,203.35 251.40,200.60 255.15,198.95 260.40,198.40"/>
    </edge>
    <edge id=":L0_4" function="internal">
        <lane id=":L0_4_0" index="0" speed="6.51" length="9.03" shape="260.40,201.60 257.95,201.95 256.20,203.00 255.15,204.75 254.80,207.20"/>
    </edge>
    <edge id=":L0_5" function="internal">
        <lane id=":L0_5_0" index="0" speed="13.89" length="20.80" shape="260.40,201.60 239.60,201.60"/>
    </edge>
    <edge id=":L0_6" function="internal">
        <lane id=":L0_6_0" index="0" speed="8.67" length="5.56" shape="260.40,201.60 255.15,201.05 254.89,200.94"/>
    </edge>
    <edge id=":L0_15" function="internal">
        <lane id=":L0_15_0" index="0" speed="8.67" length="11.29" shape="254.89,200.94 251.40,199.40 249.15,196.65 248.40,192.80"/>
    </edge>
    <edge id=":L0_7" function="internal">
        <lane id=":L0_7_0" index="0" speed="6.51" length="9.03" shape="254.80,192.80 255.15,195.25 256.20,197.00 257.95,198.05 260.40,198.40"/>
    </edge>
    <edge id=":L0_8" function="internal">
        <lane id=":L0_8_0" index="0" speed="13.89" length="14.40" shape="254.80,192.80 254.80,207.20"/>
        <lane id=":L0_8_1" index="1" speed="13.89" length="14.40" shape="251.60,192.80 251.60,207.20"/>
    </edge>
    <edge id=":L0_10" function="internal">
        <lane id=":L0_10_0" index="0" speed="8.67" length="3.71" shape="251.60,192.80 250.89,196.44"/>
    </edge>
    <edge id=":L0_16" function="internal">
        <lane id=":L0_16_0" index="0" speed="8.67" length="13.14" shape="250.89,196.44 250.85,196.65 248.60,199.40 244.85,201.05 239.60,201.60"/>
    </edge>
    <edge id=":L0_11" function="internal">
        <lane id=":L0_11_0" index="0" speed="6.51" length="9.03" shape="239.60,198.40 242.05,198.05 243.80,197.00 244.85,195.25 245.20,192.80"/>
    </edge>
    <edge id=":L0_12" function="internal">
        <lane id=":L0_12_0" index="0" speed="13.89" length="20.80" shape="239.60,198.40 260.40,198.40"/>
    </edge>
    <edge id=":L0_13" function="internal">
        <lane id=":L0_13_0" index="0" speed="8.67" length="5.56" shape="239.60,198.40 244.85,198.95 245.11,199.06"/>
    </edge>
    <edge id=":L0_17" function="internal">
        <lane id=":L0_17_0" index="0" speed="8.67" length="11.29" shape="245.11,199.06 248.60,200.60 250.85,203.35 251.60,207.20"/>
    </edge>
    <edge id=":L1_0" function="internal">
        <lane id=":L1_0_0" index="0" speed="6.51" length="9.03" shape="545.20,207.20 544.85,204.75 543.80,203.00 542.05,201.95 539.60,201.60"/>
    </edge>
    <edge id=":L1_1" function="internal">
        <lane id=":L1_1_0" index="0" speed="13.89" length="14.40" shape="545.20,207.20 545.20,192.80"/>
        <lane id=":L1_1_1" index="1" speed="13.89" length="14.40" shape="548.40,207.20 548.40,192.80"/>
    </edge>
    <edge id=":L1_3" function="internal">
        <lane id=":L1_3_0" index="0" speed="8.67" length="3.71" shape="548.40,207.20 549.11,203.56"/>
    </edge>
    <edge id=":L1_14" function="internal">
        <lane id=":L1_14_0" index="0" speed="8.67" length="13.14" shape="549.11,203.56 549.15,203.35 551.40,200.60 555.15,198.95 560.40,198.40"/>
    </edge>
    <edge id=":L1_4" function="internal">
        <lane id=":L1_4_0" index="0" speed="6.51" length="9.03" shape="560.40,201.60 557.95,201.95 556.20,203.00 555.15,204.75 554.80,207.20"/>
    </edge>
    <edge id=":L1_5" function="internal">
        <lane id=":L1_5_0" index="0" speed="13.89" length="20.80" shape="560.40,201.60 539.60,201.60"/>
    </edge>
    <edge id=":L1_6" function="internal">
        <lane id=":L1_6_0" index="0" speed="8.67" length="5.56" shape="560.40,201.60 555.15,201.05 554.89,200.94"/>
    </edge>
    <edge id=":L1_15" function="internal">
        <lane id=":L1_15_0" index="0" speed="8.67" length="11.29" shape="554.89,200.94 551.40,199.40 549.15,196.65 548.40,192.80"/>
    </edge>
    <edge id=":L1_7" function="internal">
        <lane id=":L1_7_0" index="0" speed="6.51" length="9.03" shape="554.80,192.80 555.15,195.25 556.20,197.00 557.95,198.05 560.40,198.40"/>
    </edge>
    <edge id=":L1_8" function="internal">
        <lane id=":L1_8_0" index="0" speed="13.89" length="14.40" shape="554.80,192.80 554.80,207.20"/>
        <lane id=":L1_8_1" index="1" speed="13.89" length="14.40" shape="551.60,192.80 551.60,207.20"/>
    </edge>
    <edge id=":L1_10" function="internal">
        <lane id=":L1_10_0" index="0" speed="8.67" length="3.71" shape="551.60,192.80 550.89,196.44"/>
    </edge>
    <edge id=":L1_16" function="internal">
        <lane id=":L1_16_0" index="0" speed="8.67" length="13.14" shape="550.89,196.44 550.85,196.65 548.60,199.40 544.85,201.05 539.60,201.60"/>
    </edge>
    <edge id=":L1_11" function="internal">
        <lane id=":L1_11_0" index="0" speed="6.51" length="9.03" shape="539.60,198.40 542.05,198.05 543.80,197.00 544.85,195.25 545.20,192.80"/>
    </edge>
    <edge id=":L1_12" function="internal">
        <lane id=":L1_12_0" index="0" speed="13.89" length="20.80" shape="539.60,198.40 560.40,198.40"/>
    </edge>
    <edge id=":L1_13" function="internal">
        <lane id=":L1_13_0" index="0" speed="8.67" length="5.56" shape="539.60,198.40 544.85,198.95 545.11,199.06"/>
    </edge>
    <edge id=":L1_17" function="internal">
        <lane id=":L1_17_0" index="0" speed="8.67" length="11.29" shape="545.11,199.06 548.60,200.60 550.85,203.35 551.60,207.20"/>
    </edge>
    <edge id=":L2_0" function="internal">
        <lane id=":L2_0_0" index="0" speed="6.51" length="9.03" shape="845.20,207.20 844.85,204.75 843.80,203.00 842.05,201.95 839.60,201.60"/>
    </edge>
    <edge id=":L2_1" function="internal">
        <lane id=":L2_1_0" index="0" speed="13.89" length="14.40" shape="845.20,207.20 845.20,192.80"/>
        <lane id=":L2_1_1" index="1" speed="13.89" length="14.40" shape="848.40,207.20 848.40,192.80"/>
    </edge>
    <edge id=":L2_3" function="internal">
        <lane id=":L2_3_0" index="0" speed="8.67" length="3.71" shape="848.40,207.20 849.11,203.56"/>
    </edge>
    <edge id=":L2_14" function="internal">
        <lane id=":L2_14_0" index="0" speed="8.67" length="13.14" shape="849.11,203.56 849.15,203.35 851.40,200.60 855.15,198.95 860.40,198.40"/>
    </edge>
    <edge id=":L2_4" function="internal">
        <lane id=":L2_4_0" index="0" speed="6.51" length="9.03" shape="860.40,201.60 857.95,201.95 856.20,203.00 855.15,204.75 854.80,207.20"/>
    </edge>
    <edge id=":L2_5" function="internal">
        <lane id=":L2_5_0" index="0" speed="13.89" length="20.80" shape="860.40,201.60 839.60,201.60"/>
    </edge>
    <edge id=":L2_6" function="internal">
        <lane id=":L2_6_0" index="0" speed="8.67" length="5.56" shape="860.40,201.60 855.15,201.05 854.89,200.94"/>
    </edge>
    <edge id=":L2_15" function="internal">
        <lane id=":L2_15_0" index="0" speed="8.67" length="11.29" shape="854.89,200.94 851.40,199.40 849.15,196.65 848.40,192.80"/>
    </edge>
    <edge id=":L2_7" function="internal">
        <lane id=":L2_7_0" index="0" speed="6.51" length="9.03" shape="854.80,192.80 855.15,195.25 856.20,197.00 857.95,198.05 860.40,198.40"/>
    </edge>
    <edge id=":L2_8" function="internal">
        <lane id=":L2_8_0" index="0" speed="13.89" length="14.40" shape="854.80,192.80 854.80,207.20"/>
        <lane id=":L2_8_1" index="1" speed="13.89" length="14.40" shape="851.60,192.80 851.60,207.20"/>
    </edge>
    <edge id=":L2_10" function="internal">
        <lane id=":L2_10_0" index="0" speed="8.67" length="3.71" shape="851.60,192.80 850.89,196.44"/>
    </edge>
    <edge id=":L2_16" function="internal">
        <lane id=":L2_16_0" index="0" speed="8.67" length="13.14" shape="850.89,196.44 850.85,196.65 848.60,199.40 844.85,201.05 839.60,201.60"/>
    </edge>
    <edge id=":L2_11" function="internal">
        <lane id=":L2_11_0" index="0" speed="6.51" length="9.03" shape="839.60,198.40 842.05,198.05 843.80,197.00 844.85,195.25 845.20,192.80"/>
    </edge>
    <edge id=":L2_12" function="internal">
        <lane id=":L2_12_0" index="0" speed="13.89" length="20.80" shape="839.60,198.40 860.40,198.40"/>
    </edge>
    <edge id=":L2_13" function="internal">
        <lane id=":L2_13_0" index="0" speed="8.67" length="5.56" shape="839.60,198.40 844.85,198.95 845.11,199.06"/>
    </edge>
    <edge id=":L2_17" function="internal">
        <lane id=":L2_17_0" index="0" speed="8.67" length="11.29" shape="845.11,199.06 848.60,200.60 850.85,203.35 851.60,207.20"/>
    </edge>

    <edge id="EL2" from="E" to="L2" priority="-1">
        <lane id="EL2_0" index="0" speed="13.89" length="239.60" shape="1100.00,201.60 860.40,201.60"/>
    </edge>
    <edge id="L0L1" from="L0" to="L1" priority="-1">
        <lane id="L0L1_0" index="0" speed="13.89" length="279.20" shape="260.40,198.40 539.60,198.40"/>
    </edge>
    <edge id="L0N0" from="L0" to="N0" priority="-1">
        <lane id="L0N0_0" index="0" speed="13.89" length="192.80" shape="254.80,207.20 254.80,400.00"/>
        <lane id="L0N0_1" index="1" speed="13.89" length="192.80" shape="251.60,207.20 251.60,400.00"/>
    </edge>
    <edge id="L0S0" from="L0" to="S0" priority="-1">
        <lane id="L0S0_0" index="0" speed="13.89" length="192.80" shape="245.20,192.80 245.20,0.00"/>
        <lane id="L0S0_1" index="1" speed="13.89" length="192.80" shape="248.40,192.80 248.40,0.00"/>
    </edge>
    <edge id="L0W" from="L0" to="W" priority="-1">
        <lane id="L0W_0" index="0" speed="13.89" length="239.60" shape="239.60,201.60 0.00,201.60"/>
    </edge>
    <edge id="L1L0" from="L1" to="L0" priority="-1">
        <lane id="L1L0_0" index="0" speed="13.89" length="279.20" shape="539.60,201.60 260.40,201.60"/>
    </edge>
    <edge id="L1L2" from="L1" to="L2" priority="-1">
        <lane id="L1L2_0" index="0" speed="13.89" length="279.20" shape="560.40,198.40 839.60,198.40"/>
    </edge>
    <edge id="L1N1" from="L1" to="N1" priority="-1">
        <lane id="L1N1_0" index="0" speed="13.89" length="192.80" shape="554.80,207.20 554.80,400.00"/>
        <lane id="L1N1_1" index="1" speed="13.89" length="192.80" shape="551.60,207.20 551.60,400.00"/>
    </edge>
    <edge id="L1S1" from="L1" to="S1" priority="-1">
        <lane id="L1S1_0" index="0" speed="13.89" length="192.80" shape="545.20,192.80 545.20,0.00"/>
        <lane id="L1S1_1" index="1" speed="13.89" length="192.80" shape="548.40,192.80 548.40,0.00"/>
    </edge>
    <edge id="L2E" from="L2" to="E" priority="-1">
        <lane id="L2E_0" index="0" speed="13.89" length="239.60" shape="860.40,198.40 1100.00,198.40"/>
    </edge>
    <edge id="L2L1" from="L2" to="L1" priority="-1">
        <lane id="L2L1_0" index="0" speed="13.89" length="279.20" shape="839.60,201.60 560.40,201.60"/>
    </edge>
    <edge id="L2N2" from="L2" to="N2" priority="-1">
        <lane id="L2N2_0" index="0" speed="13.89" length="192.80" shape="854.80,207.20 854.80,400.00"/>
        <lane id="L2N2_1" index="1" speed="13.89" length="192.80" shape="851.60,207.20 851.60,400.00"/>
    </edge>
    <edge id="L2S2" from="L2" to="S2" priority="-1">
        <lane id="L2S2_0" index="0" speed="13.89" length="192.80" shape="845.20,192.80 845.20,0.00"/>
        <lane id="L2S2_1" index="1" speed="13.89" length="192.80" shape="848.40,192.80 848.40,0.00"/>
    </edge>
    <edge id="N0L0" from="N0" to="L0" priority="-1">
        <lane id="N0L0_0" index="0" speed="13.89" length="192.80" shape="245.20,400.00 245.20,207.20"/>
        <lane id="N0L0_1" index="1" speed="13.89" length="192.80" shape="248.40,400.00 248.40,207.20"/>
    </edge>
    <edge id="N1L1" from="N1" to="L1" priority="-1">
        <lane id="N1L1_0" index="0" speed="13.89" length="192.80" shape="545.20,400.00 545.20,207.20"/>
        <lane id="N1L1_1" index="1" speed="13.89" length="192.80" shape="548.40,400.00 548.40,207.20"/>
    </edge>
    <edge id="N2L2" from="N2" to="L2" priority="-1">
        <lane id="N2L2_0" index="0" speed="13.89" length="192.80" shape="845.20,400.00 845.20,207.20"/>
        <lane id="N2L2_1" index="1" speed="13.89" length="192.80" shape="848.40,400.00 848.40,207.20"/>
    </edge>
    <edge id="S0L0" from="S0" to="L0" priority="-1">
        <lane id="S0L0_0" index="0" speed="13.89" length="192.80" shape="254.80,0.00 254.80,192.80"/>
        <lane id="S0L0_1" index="1" speed="13.89" length="192.80" shape="251.60,0.00 251.60,192.80"/>
    </edge>
    <edge id="S1L1" from="S1" to="L1" priority="-1">
        <lane id="S1L1_0" index="0" speed="13.89" length="192.80" shape="554.80,0.00 554.80,192.80"/>
        <lane id="S1L1_1" index="1" speed="13.89" length="192.80" shape="551.60,0.00 551.60,192.80"/>
    </edge>
    <edge id="S2L2" from="S2" to="L2" priority="-1">
        <lane id="S2L2_0" index="0" speed="13.89" length="192.80" shape="854.80,0.00 854.80,192.80"/>
        <lane id="S2L2_1" index="1" speed="13.89" length="192.80" shape="851.60,0.00 851.60,192.80"/>
    </edge>
    <edge id="WL0" from="W" to="L0" priority="-1">
        <lane id="WL0_0" index="0" speed="13.89" length="239.60" shape="0.00,198.40 239.60,198.40"/>
    </edge>

    <tlLogic id="L0" type="static" programID="0" offset="0">
        <phase duration="27" state="GGGgrrrGGGgrrr"/>
        <phase duration="3"  state="yyyyrrryyyyrrr"/>
        <phase duration="27" state="rrrrGGgrrrrGGg"/>
        <phase duration="3"  state="rrrryyyrrrryyy"/>
    </tlLogic>
    <tlLogic id="L1" type="static" programID="0" offset="0">
        <phase duration="27" state="GGGgrrrGGGgrrr"/>
        <phase duration="3"  state="yyyyrrryyyyrrr"/>
        <phase duration="27" state="rrrrGGgrrrrGGg"/>
        <phase duration="3"  state="rrrryyyrrrryyy"/>
    </tlLogic>
    <tlLogic id="L2" type="static" programID="0" offset="0">
        <phase duration="27" state="GGGgrrrGGGgrrr"/>
        <phase duration="3"  state="yyyyrrryyyyrrr"/>
        <phase duration="27" state="rrrrGGgrrrrGGg"/>
        <phase duration="3"  state="rrrryyyrrrryyy"/>
    </tlLogic>

    <junction id="E" type="dead_end" x="1100.00" y="200.00" incLanes="L2E_0" intLanes="" shape="1100.00,200.00 1100.00,196.80 1100.00,200.00"/>
    <junction id="L0" type="traffic_light" x="250.00" y="200.00" incLanes="N0L0_0 N0L0_1 L1L0_0 S0L0_0 S0L0_1 WL0_0" intLanes=":L0_0_0 :L0_1_0 :L0_1_1 :L0_14_0 :L0_4_0 :L0_5_0 :L0_15_0 :L0_7_0 :L0_8_0 :L0_8_1 :L0_16_0 :L0_11_0 :L0_12_0 :L0_17_0" shape="243.60,207.20 256.40,207.20 256.84,204.98 257.40,204.20 258.18,203.64 259.18,203.31 260.40,203.20 260.40,196.80 258.18,196.36 257.40,195.80 256.84,195.02 256.51,194.02 256.40,192.80 243.60,192.80 243.16,195.02 242.60,195.80 241.82,196.36 240.82,196.69 239.60,196.80 239.60,203.20 241.82,203.64 242.60,204.20 243.16,204.98 243.49,205.98">
        <request index="0"  response="00000000000000" foes="00010000100000" cont="0"/>
        <request index="1"  response="10000000000000" foes="11110001100000" cont="0"/>
        <request index="2"  response="10000001000000" foes="11110001100000" cont="0"/>
        <request index="3"  response="10001111000000" foes="11001111100000" cont="1"/>
        <request index="4"  response="00001100000000" foes="00001100000000" cont="0"/>
        <request index="5"  response="00011100001111" foes="10011100001111" cont="0"/>
        <request index="6"  response="01011100001110" foes="01011100001110" cont="1"/>
        <request index="7"  response="00000000000000" foes="01000000001000" cont="0"/>
        <request index="8"  response="00000001000000" foes="11000001111000" cont="0"/>
        <request index="9"  response="10000001000000" foes="11000001111000" cont="0"/>
        <request index="10" response="10000001000111" foes="11000001100111" cont="1"/>
        <request index="11" response="00000000000110" foes="00000000000110" cont="0"/>
        <request index="12" response="00011110001110" foes="00011111001110" cont="0"/>
        <request index="13" response="00011100101110" foes="00011100101110" cont="1"/>
    </junction>
    <junction id="L1" type="traffic_light" x="550.00" y="200.00" incLanes="N1L1_0 N1L1_1 L2L1_0 S1L1_0 S1L1_1 L0L1_0" intLanes=":L1_0_0 :L1_1_0 :L1_1_1 :L1_14_0 :L1_4_0 :L1_5_0 :L1_15_0 :L1_7_0 :L1_8_0 :L1_8_1 :L1_16_0 :L1_11_0 :L1_12_0 :L1_17_0" shape="543.60,207.20 556.40,207.20 556.84,204.98 557.40,204.20 558.18,203.64 559.18,203.31 560.40,203.20 560.40,196.80 558.18,196.36 557.40,195.80 556.84,195.02 556.51,194.02 556.40,192.80 543.60,192.80 543.16,195.02 542.60,195.80 541.82,196.36 540.82,196.69 539.60,196.80 539.60,203.20 541.82,203.64 542.60,204.20 543.16,204.98 543.49,205.98">
        <request index="0"  response="00000000000000" foes="00010000100000" cont="0"/>
        <request index="1"  response="10000000000000" foes="11110001100000" cont="0"/>
        <request index="2"  response="10000001000000" foes="11110001100000" cont="0"/>
        <request index="3"  response="10001111000000" foes="11001111100000" cont="1"/>
        <request index="4"  response="00001100000000" foes="00001100000000" cont="0"/>
        <request index="5"  response="00011100001111" foes="10011100001111" cont="0"/>
        <request index="6"  response="01011100001110" foes="01011100001110" cont="1"/>
        <request index="7"  response="00000000000000" foes="01000000001000" cont="0"/>
        <request index="8"  response="00000001000000" foes="11000001111000" cont="0"/>
        <request index="9"  response="10000001000000" foes="11000001111000" cont="0"/>
        <request index="10" response="10000001000111" foes="11000001100111" cont="1"/>
        <request index="11" response="00000000000110" foes="00000000000110" cont="0"/>
        <request index="12" response="00011110001110" foes="00011111001110" cont="0"/>
        <request index="13" response="00011100101110" foes="00011100101110" cont="1"/>
    </junction>
    <junction id="L2" type="traffic_light" x="850.00" y="200.00" incLanes="N2L2_0 N2L2_1 EL2_0 S2L2_0 S2L2_1 L1L2_0" intLanes=":L2_0_0 :L2_1_0 :L2_1_1 :L2_14_0 :L2_4_0 :L2_5_0 :L2_15_0 :L2_7_0 :L2_8_0 :L2_8_1 :L2_16_0 :L2_11_0 :L2_12_0 :L2_17_0" shape="843.60,207.20 856.40,207.20 856.84,204.98 857.40,204.20 858.18,203.64 859.18,203.31 860.40,203.20 860.40,196.80 858.18,196.36 857.40,195.80 856.84,195.02 856.51,194.02 856.40,192.80 843.60,192.80 843.16,195.02 842.60,195.80 841.82,196.36 840.82,196.69 839.60,196.80 839.60,203.20 841.82,203.64 842.60,204.20 843.16,204.98 843.49,205.98">
        <request index="0"  response="00000000000000" foes="00010000100000" cont="0"/>
        <request index="1"  response="10000000000000" foes="11110001100000" cont="0"/>
        <request index="2"  response="10000001000000" foes="11110001100000" cont="0"/>
        <request index="3"  response="10001111000000" foes="11001111100000" cont="1"/>
        <request index="4"  response="00001100000000" foes="00001100000000" cont="0"/>
        <request index="5"  response="00011100001111" foes="10011100001111" cont="0"/>
        <request index="6"  response="01011100001110" foes="01011100001110" cont="1"/>
        <request index="7"  response="00000000000000" foes="01000000001000" cont="0"/>
        <request index="8"  response="00000001000000" foes="11000001111000" cont="0"/>
        <request index="9"  response="10000001000000" foes="11000001111000" cont="0"/>
        <request index="10" response="10000001000111" foes="11000001100111" cont="1"/>
        <request index="11" response="00000000000110" foes="00000000000110" cont="0"/>
        <request index="12" response="00011110001110" foes="00011111001110" cont="0"/>
        <request index="13" response="00011100101110" foes="00011100101110" cont="1"/>
    </junction>
    <junction id="N0" type="dead_end" x="250.00" y="400.00" incLanes="L0N0_0 L0N0_1" intLanes="" shape="250.00,400.00 256.40,400.00 250.00,400.00"/>
    <junction id="N1" type="dead_end" x="550.00" y="400.00" incLanes="L1N1_0 L1N1_1" intLanes="" shape="550.00,400.00 556.40,400.00 550.00,400.00"/>
    <junction id="N2" type="dead_end" x="850.00" y="400.00" incLanes="L2N2_0 L2N2_1" intLanes="" shape="850.00,400.00 856.40,400.00 850.00,400.00"/>
    <junction id="S0" type="dead_end" x="250.00" y="0.00" incLanes="L0S0_0 L0S0_1" intLanes="" shape="250.00,0.00 243.60,0.00 250.00,0.00"/>
    <junction id="S1" type="dead_end" x="550.00" y="0.00" incLanes="L1S1_0 L1S1_1" intLanes="" shape="550.00,0.00 543.60,0.00 550.00,0.00"/>
    <junction id="S2" type="dead_end" x="850.00" y="0.00" incLanes="L2S2_0 L2S2_1" intLanes="" shape="850.00,0.00 843.60,0.00 850.00,0.00"/>
    <junction id="W" type="dead_end" x="0.00" y="200.00" incLanes="L0W_0" intLanes="" shape="0.00,200.00 0.00,203.20 0.00,200.00"/>

    <junction id=":L0_14_0" type="internal" x="249.11" y="203.56" incLanes=":L0_3_0 S0L0_0 S0L0_1" intLanes=":L0_5_0 :L0_6_0 :L0_7_0 :L0_8_0 :L0_8_1 :L0_12_0 :L0_13_0"/>
    <junction id=":L0_15_0" type="internal" x="254.89" y="200.94" incLanes=":L0_6_0 WL0_0" intLanes=":L0_1_0 :L0_1_1 :L0_3_0 :L0_8_0 :L0_8_1 :L0_10_0 :L0_11_0 :L0_12_0"/>
    <junction id=":L0_16_0" type="internal" x="250.89" y="196.44" incLanes=":L0_10_0 N0L0_0 N0L0_1" intLanes=":L0_0_0 :L0_1_0 :L0_1_1 :L0_5_0 :L0_6_0 :L0_12_0 :L0_13_0"/>
    <junction id=":L0_17_0" type="internal" x="245.11" y="199.06" incLanes=":L0_13_0 L1L0_0" intLanes=":L0_1_0 :L0_1_1 :L0_3_0 :L0_4_0 :L0_5_0 :L0_8_0 :L0_8_1 :L0_10_0"/>
    <junction id=":L1_14_0" type="internal" x="549.11" y="203.56" incLanes=":L1_3_0 S1L1_0 S1L1_1" intLanes=":L1_5_0 :L1_6_0 :L1_7_0 :L1_8_0 :L1_8_1 :L1_12_0 :L1_13_0"/>
    <junction id=":L1_15_0" type="internal" x="554.89" y="200.94" incLanes=":L1_6_0 L0L1_0" intLanes=":L1_1_0 :L1_1_1 :L1_3_0 :L1_8_0 :L1_8_1 :L1_10_0 :L1_11_0 :L1_12_0"/>
    <junction id=":L1_16_0" type="internal" x="550.89" y="196.44" incLanes=":L1_10_0 N1L1_0 N1L1_1" intLanes=":L1_0_0 :L1_1_0 :L1_1_1 :L1_5_0 :L1_6_0 :L1_12_0 :L1_13_0"/>
    <junction id=":L1_17_0" type="internal" x="545.11" y="199.06" incLanes=":L1_13_0 L2L1_0" intLanes=":L1_1_0 :L1_1_1 :L1_3_0 :L1_4_0 :L1_5_0 :L1_8_0 :L1_8_1 :L1_10_0"/>
    <junction id=":L2_14_0" type="internal" x="849.11" y="203.56" incLanes=":L2_3_0 S2L2_0 S2L2_1" intLanes=":L2_5_0 :L2_6_0 :L2_7_0 :L2_8_0 :L2_8_1 :L2_12_0 :L2_13_0"/>
    <junction id=":L2_15_0" type="internal" x="854.89" y="200.94" incLanes=":L2_6_0 L1L2_0" intLanes=":L2_1_0 :L2_1_1 :L2_3_0 :L2_8_0 :L2_8_1 :L2_10_0 :L2_11_0 :L2_12_0"/>
    <junction id=":L2_16_0" type="internal" x="850.89" y="196.44" incLanes=":L2_10_0 N2L2_0 N2L2_1" intLanes=":L2_0_0 :L2_1_0 :L2_1_1 :L2_5_0 :L2_6_0 :L2_12_0 :L2_13_0"/>
    <junction id=":L2_17_0" type="internal" x="845.11" y="199.06" incLanes=":L2_13_0 EL2_0" intLanes=":L2_1_0 :L2_1_1 :L2_3_0 :L2_4_0 :L2_5_0 :L2_8_0 :L2_8_1 :L2_10_0"/>

    <connection from="EL2" to="L2N2" fromLane="0" toLane="0" via=":L2_4_0" tl="L2" linkIndex="4" dir="r" state="o"/>
    <connection from="EL2" to="L2L1" fromLane="0" toLane="0" via=":L2_5_0" tl="L2" linkIndex="5" dir="s" state="o"/>
    <connection from="EL2" to="L2S2" fromLane="0" toLane="1" via=":L2_6_0" tl="L2" linkIndex="6" dir="l" state="o"/>
    <connection from="L0L1" to="L1S1" fromLane="0" toLane="0" via=":L1_11_0" tl="L1" linkIndex="11" dir="r" state="o"/>
    <connection from="L0L1" to="L1L2" fromLane="0" toLane="0" via=":L1_12_0" tl="L1" linkIndex="12" dir="s" state="o"/>
    <connection from="L0L1" to="L1N1" fromLane="0" toLane="1" via=":L1_13_0" tl="L1" linkIndex="13" dir="l" state="o"/>
    <connection from="L1L0" to="L0N0" fromLane="0" toLane="0" via=":L0_4_0" tl="L0" linkIndex="4" dir="r" state="o"/>
    <connection from="L1L0" to="L0W" fromLane="0" toLane="0" via=":L0_5_0" tl="L0" linkIndex="5" dir="s" state="o"/>
    <connection from="L1L0" to="L0S0" fromLane="0" toLane="1" via=":L0_6_0" tl="L0" linkIndex="6" dir="l" state="o"/>
    <connection from="L1L2" to="L2S2" fromLane="0" toLane="0" via=":L2_11_0" tl="L2" linkIndex="11" dir="r" state="o"/>
    <connection from="L1L2" to="L2E" fromLane="0" toLane="0" via=":L2_12_0" tl="L2" linkIndex="12" dir="s" state="o"/>
    <connection from="L1L2" to="L2N2" fromLane="0" toLane="1" via=":L2_13_0" tl="L2" linkIndex="13" dir="l" state="o"/>
    <connection from="L2L1" to="L1N1" fromLane="0" toLane="0" via=":L1_4_0" tl="L1" linkIndex="4" dir="r" state="o"/>
    <connection from="L2L1" to="L1L0" fromLane="0" toLane="0" via=":L1_5_0" tl="L1" linkIndex="5" dir="s" state="o"/>
    <connection from="L2L1" to="L1S1" fromLane="0" toLane="1" via=":L1_6_0" tl="L1" linkIndex="6" dir="l" state="o"/>
    <connection from="N0L0" to="L0W" fromLane="0" toLane="0" via=":L0_0_0" tl="L0" linkIndex="0" dir="r" state="O"/>
    <connection from="N0L0" to="L0S0" fromLane="0" toLane="0" via=":L0_1_0" tl="L0" linkIndex="1" dir="s" state="O"/>
    <connection from="N0L0" to="L0S0" fromLane="1" toLane="1" via=":L0_1_1" tl="L0" linkIndex="2" dir="s" state="O"/>
    <connection from="N0L0" to="L0L1" fromLane="1" toLane="0" via=":L0_3_0" tl="L0" linkIndex="3" dir="l" state="o"/>
    <connection from="N1L1" to="L1L0" fromLane="0" toLane="0" via=":L1_0_0" tl="L1" linkIndex="0" dir="r" state="O"/>
    <connection from="N1L1" to="L1S1" fromLane="0" toLane="0" via=":L1_1_0" tl="L1" linkIndex="1" dir="s" state="O"/>
    <connection from="N1L1" to="L1S1" fromLane="1" toLane="1" via=":L1_1_1" tl="L1" linkIndex="2" dir="s" state="O"/>
    <connection from="N1L1" to="L1L2" fromLane="1" toLane="0" via=":L1_3_0" tl="L1" linkIndex="3" dir="l" state="o"/>
    <connection from="N2L2" to="L2L1" fromLane="0" toLane="0" via=":L2_0_0" tl="L2" linkIndex="0" dir="r" state="O"/>
    <connection from="N2L2" to="L2S2" fromLane="0" toLane="0" via=":L2_1_0" tl="L2" linkIndex="1" dir="s" state="O"/>
    <connection from="N2L2" to="L2S2" fromLane="1" toLane="1" via=":L2_1_1" tl="L2" linkIndex="2" dir="s" state="O"/>
    <connection from="N2L2" to="L2E" fromLane="1" toLane="0" via=":L2_3_0" tl="L2" linkIndex="3" dir="l" state="o"/>
    <connection from="S0L0" to="L0L1" fromLane="0" toLane="0" via=":L0_7_0" tl="L0" linkIndex="7" dir="r" state="O"/>
    <connection from="S0L0" to="L0N0" fromLane="0" toLane="0" via=":L0_8_0" tl="L0" linkIndex="8" dir="s" state="O"/>
    <connection from="S0L0" to="L0N0" fromLane="1" toLane="1" via=":L0_8_1" tl="L0" linkIndex="9" dir="s" state="O"/>
    <connection from="S0L0" to="L0W" fromLane="1" toLane="0" via=":L0_10_0" tl="L0" linkIndex="10" dir="l" state="o"/>
    <connection from="S1L1" to="L1L2" fromLane="0" toLane="0" via=":L1_7_0" tl="L1" linkIndex="7" dir="r" state="O"/>
    <connection from="S1L1" to="L1N1" fromLane="0" toLane="0" via=":L1_8_0" tl="L1" linkIndex="8" dir="s" state="O"/>
    <connection from="S1L1" to="L1N1" fromLane="1" toLane="1" via=":L1_8_1" tl="L1" linkIndex="9" dir="s" state="O"/>
    <connection from="S1L1" to="L1L0" fromLane="1" toLane="0" via=":L1_10_0" tl="L1" linkIndex="10" dir="l" state="o"/>
    <connection from="S2L2" to="L2E" fromLane="0" toLane="0" via=":L2_7_0" tl="L2" linkIndex="7" dir="r" state="O"/>
    <connection from="S2L2" to="L2N2" fromLane="0" toLane="0" via=":L2_8_0" tl="L2" linkIndex="8" dir="s" state="O"/>
    <connection from="S2L2" to="L2N2" fromLane="1" toLane="1" via=":L2_8_1" tl="L2" linkIndex="9" dir="s" state="O"/>
    <connection from="S2L2" to="L2L1" fromLane="1" toLane="0" via=":L2_10_0" tl="L2" linkIndex="10" dir="l" state="o"/>
    <connection from="WL0" to="L0S0" fromLane="0" toLane="0" via=":L0_11_0" tl="L0" linkIndex="11" dir="r" state="o"/>
    <connection from="WL0" to="L0L1" fromLane="0" toLane="0" via=":L0_12_0" tl="L0" linkIndex="12" dir="s" state="o"/>
    <connection from="WL0" to="L0N0" fromLane="0" toLane="1" via=":L0_13_0" tl="L0" linkIndex="13" dir="l" state="o"/>

    <connection from=":L0_0" to="L0W" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L0_1" to="L0S0" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L0_1" to="L0S0" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":L0_3" to="L0L1" fromLane="0" toLane="0" via=":L0_14_0" dir="l" state="m"/>
    <connection from=":L0_14" to="L0L1" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":L0_4" to="L0N0" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L0_5" to="L0W" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L0_6" to="L0S0" fromLane="0" toLane="1" via=":L0_15_0" dir="l" state="m"/>
    <connection from=":L0_15" to="L0S0" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":L0_7" to="L0L1" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L0_8" to="L0N0" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L0_8" to="L0N0" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":L0_10" to="L0W" fromLane="0" toLane="0" via=":L0_16_0" dir="l" state="m"/>
    <connection from=":L0_16" to="L0W" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":L0_11" to="L0S0" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L0_12" to="L0L1" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L0_13" to="L0N0" fromLane="0" toLane="1" via=":L0_17_0" dir="l" state="m"/>
    <connection from=":L0_17" to="L0N0" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":L1_0" to="L1L0" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L1_1" to="L1S1" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L1_1" to="L1S1" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":L1_3" to="L1L2" fromLane="0" toLane="0" via=":L1_14_0" dir="l" state="m"/>
    <connection from=":L1_14" to="L1L2" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":L1_4" to="L1N1" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L1_5" to="L1L0" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L1_6" to="L1S1" fromLane="0" toLane="1" via=":L1_15_0" dir="l" state="m"/>
    <connection from=":L1_15" to="L1S1" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":L1_7" to="L1L2" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L1_8" to="L1N1" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L1_8" to="L1N1" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":L1_10" to="L1L0" fromLane="0" toLane="0" via=":L1_16_0" dir="l" state="m"/>
    <connection from=":L1_16" to="L1L0" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":L1_11" to="L1S1" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L1_12" to="L1L2" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L1_13" to="L1N1" fromLane="0" toLane="1" via=":L1_17_0" dir="l" state="m"/>
    <connection from=":L1_17" to="L1N1" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":L2_0" to="L2L1" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L2_1" to="L2S2" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L2_1" to="L2S2" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":L2_3" to="L2E" fromLane="0" toLane="0" via=":L2_14_0" dir="l" state="m"/>
    <connection from=":L2_14" to="L2E" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":L2_4" to="L2N2" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L2_5" to="L2L1" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L2_6" to="L2S2" fromLane="0" toLane="1" via=":L2_15_0" dir="l" state="m"/>
    <connection from=":L2_15" to="L2S2" fromLane="0" toLane="1" dir="l" state="M"/>
    <connection from=":L2_7" to="L2E" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L2_8" to="L2N2" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L2_8" to="L2N2" fromLane="1" toLane="1" dir="s" state="M"/>
    <connection from=":L2_10" to="L2L1" fromLane="0" toLane="0" via=":L2_16_0" dir="l" state="m"/>
    <connection from=":L2_16" to="L2L1" fromLane="0" toLane="0" dir="l" state="M"/>
    <connection from=":L2_11" to="L2S2" fromLane="0" toLane="0" dir="r" state="M"/>
    <connection from=":L2_12" to="L2E" fromLane="0" toLane="0" dir="s" state="M"/>
    <connection from=":L2_13" to="L2N2" fromLane="0" toLane="1" via=":L2_17_0" dir="l" state="m"/>
    <connection from=":L2_17" to="L2N2" fromLane="0" toLane="1" dir="l" state="M"/>

</net>
